"""Tests the papers' claims on SSDD and MSRA-TD500, and writes one table and one plot.

python benchmarks/compare_losses.py SSDD MSRA --out DIR

Every loss trains for the same steps at a third of, once and three times its usual weight.
Validation chooses among the three, and only the chosen runs see the test split. Run the command
again to go on after a stop.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

import rotdet
from rotdet.detectors.loss_types import LOSSES
from rotdet.inference.scoring import score_model

MAIN_LOSSES = ("smooth_l1", "gwd", "kld")
THRESHOLDS = [str(percent) for percent in range(50, 100, 5)]
NETWORK = ["model.backbone=resnet18", "model.stages=3", "train.validations=1"]
SETTINGS = {
    "SSDD": ["data.image_size=416", "data.crop_size=96", "train.batch_size=8", "train.steps=400"],
    "MSRA-TD500": [
        *("data.image_size=512", "data.crop_size=256", "train.batch_size=2", "train.steps=900"),
        *("augment.flip=horizontal", "augment.zoom=1,1", "augment.brightness=0"),
        *("augment.rotate_probability=0.6", "augment.rotate_degrees=90", "augment.rotate_step=15"),
    ],
}


class Row(NamedTuple):
    data: str
    detector: str
    loss: str
    weight: float


class Experiments:
    def __init__(self, paths: dict[str, Path], out: Path) -> None:
        self.paths, self.out = paths, out

    def _workdir(self, row: Row, seed: int) -> Path:
        return self.out / "-".join(map(str, (*row, seed)))

    def validation_score(self, row: Row, seed: int = 0) -> float:
        record = self._workdir(row, seed) / "validation.json"
        if not record.exists():
            own = [f"loss.name={row.loss}", f"loss.weight={row.weight}", f"seed={seed}"]
            settings = [f"data.path={self.paths[row.data]}", *NETWORK, *SETTINGS[row.data], *own]
            scores = rotdet.train(rotdet.load_config(row.detector, settings), record.parent)
            record.write_text(json.dumps(scores))
            jax.clear_caches()
        return json.loads(record.read_text())["AP50:95"]

    def test_scores(self, row: Row, seed: int) -> dict[str, float]:
        record = self._workdir(row, seed) / "test.json"
        if not record.exists():
            self.validation_score(row, seed)
            dataset = rotdet.read_dataset(self.paths[row.data])
            protocol = "area" if row.data == "SSDD" else "icdar"
            detector = rotdet.Detector.load(record.parent)
            report = score_model(detector, dataset, "test", protocol=protocol)
            record.write_text(json.dumps(report.scores))
        return {key: 100 * value for key, value in json.loads(record.read_text()).items()}

    def tuned(self, loss: str) -> Row:
        weights = [float(f"{LOSSES[loss].weight * k:.2g}") for k in (1, 1 / 3, 3)]
        return max((Row("SSDD", "retinanet", loss, w) for w in weights), key=self.validation_score)

    def results(self) -> dict[Row, list[dict[str, float]]]:
        main = [self.tuned(loss) for loss in MAIN_LOSSES]
        results = {row: [self.test_scores(row, seed) for seed in range(3)] for row in main}
        others = [self.tuned(loss) for loss in LOSSES if loss not in MAIN_LOSSES]
        others.append(main[-1]._replace(detector="r3det"))
        others += [row._replace(data="MSRA-TD500") for row in main]
        return results | {row: [self.test_scores(row, 0)] for row in others}


def print_table(results: dict[Row, list[dict[str, float]]]) -> None:
    print("| Data | Detector | Loss | Weight | 50 | 75 | 50:95 |\n" + "|---" * 7 + "|")
    for row, seeds in results.items():
        columns = [[scores[key] for scores in seeds] for key in ("50", "75", "50:95")]
        cells = [
            f"{np.mean(v):.1f}" + (f" ± {np.std(v, ddof=1):.1f}" if len(v) > 1 else "")
            for v in columns
        ]
        print(f"| {row.data} | `{row.detector}` | `{row.loss}` | {row.weight:g} |", end=" ")
        print(" | ".join(cells), "|")


def plot(results: dict[Row, list[dict[str, float]]]) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    ranking, *by_threshold = figure.subplots(1, 3)
    ships = [row for row in results if row.data == "SSDD"]
    for row in sorted(ships, key=lambda row: np.mean([s["50:95"] for s in results[row]])):
        name = row.loss + (", R3Det" if row.detector == "r3det" else "")
        values = [scores["50:95"] for scores in results[row]]
        ranking.plot(values, [name] * len(values), "o-", color="black", markersize=4)
    ranking.set(title="SSDD: a dot for each run", xlabel="AP50:95")
    ranking.grid(alpha=0.3)
    for axes, data, metric in zip(by_threshold, SETTINGS, ("AP", "Hmean"), strict=True):
        x = np.array(THRESHOLDS, float) / 100
        for row, seeds in results.items():
            if (row.data, row.detector) == (data, "retinanet") and row.loss in MAIN_LOSSES:
                curves = np.array([[scores[key] for key in THRESHOLDS] for scores in seeds])
                axes.plot(x, curves.mean(axis=0), label=row.loss)
                axes.fill_between(x, curves.min(axis=0), curves.max(axis=0), alpha=0.25)
        axes.set(title=f"{data}: RetinaNet", xlabel="IoU threshold", ylabel=metric)
        axes.legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs=2, type=Path, help="the folders of SSDD and MSRA-TD500")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    results = Experiments(dict(zip(SETTINGS, options.data, strict=True)), options.out).results()
    print_table(results)
    plot(results).savefig(options.out / "compare_losses.png", dpi=90)
