"""Tests the papers' claims on HRSC2016 and ICDAR 2015, and writes one table and one plot.

python benchmarks/compare_losses.py --hrsc2016 DIR --icdar2015 DIR --out DIR --jobs 4

All runs share one small recipe. Each loss keeps the wrapper and the weight that its authors gave it
on that data set, so nothing is tuned here. Run the command again to go on after a stop. Without
data, it makes the table and the plot from the JSON files in --out.
"""

import argparse
import dataclasses
import fnmatch
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import rotdet
from rotdet.cli import process
from rotdet.inference.scoring import HELD_OUT, score_model
from rotdet.settings.loading import published_row
from rotdet.settings.published import RECIPES, Row, figures

RECIPE = [
    *("model.backbone=resnet18", "model.stages=4", "model.width=128"),
    *("model.tower_depth=2", "model.tower_norm=true", "model.max_level=7"),
    *("model.anchor_size=4", "model.anchor_ratios=1,0.5,2,0.333333,3,0.2,5"),
    *("train.optimiser=muon", "train.schedule=cosine", "train.batch_size=8", "train.steps=3000"),
    *("train.normalise=image", "train.validations=1", "data.resize=fit", "data.crop_size=512"),
    *("data.skip_empty=true", "augment.zoom=1,1", "augment.brightness=0"),
    *RECIPES["R"].split(),
]
DATA = {
    # With a tile size, every image is padded to one shape, and prediction compiles once.
    "hrsc2016": [
        *("data.image_size=512", "data.tile_size=512", "model.nms_iou=0.3"),
        *("augment.shrink_turned=true", RECIPES["FF"], RECIPES["G"]),
    ],
    "icdar2015": ["data.image_size=1000", "model.nms_iou=0.1", RECIPES["F"]],
}
# What a run takes from its published row.
OF_THE_LOSS = ("loss.", "train.sum_boxes", "model.first_loss", "model.joint_boxes")
MAIN_LOSSES = ("smooth_l1", "gwd", "kld")
RSDET_LOSSES = ("modulated", "smooth_l1_quad", "modulated_quad")
THRESHOLDS = [str(percent) for percent in range(50, 100, 5)]
COLUMNS = ("50", "75", "50:95")


class Run(NamedTuple):
    data: str
    detector: str
    loss: str
    seed: int = 0

    @property
    def name(self) -> str:
        return "-".join(map(str, self))

    @property
    def row(self) -> Row:
        """The poster's. RSDet's losses have none on this data, and take Smooth L1's weight."""
        data = "icdar2015-rf" if self.data == "icdar2015" else self.data
        loss = self.loss if self.loss in MAIN_LOSSES else "smooth_l1"
        return published_row(f"kld/{data}/{self.detector}-{loss}")

    def settings(self) -> list[str]:
        own = [setting for setting in self.row.settings if setting.startswith(OF_THE_LOSS)]
        return [*RECIPE, *DATA[self.data], *own, f"loss.name={self.loss}", f"seed={self.seed}"]


RUNS = [
    *(Run("hrsc2016", name, loss) for name in ("retinanet", "r3det") for loss in MAIN_LOSSES),
    *(Run("hrsc2016", "retinanet", loss) for loss in RSDET_LOSSES),
    *(Run("icdar2015", "retinanet", loss) for loss in MAIN_LOSSES),
    *(Run("hrsc2016", "retinanet", loss, 1) for loss in ("smooth_l1", "kld")),
    Run("hrsc2016", "r3det", "kld", 1),
]
Results = dict[Run, dict[str, Any]]


def record_file(run: Run, options: argparse.Namespace) -> Path:
    return options.out / f"{run.name}.{options.split}.json"


def train_and_score(run: Run, options: argparse.Namespace) -> None:
    process.reuse_freed_memory()
    process.quieten_libraries()
    started, data, workdir = time.monotonic(), vars(options)[run.data], options.out / run.name
    # The runs that share the machine share its cores.
    workers = [f"data.workers={max(1, min(8, os.cpu_count() // options.jobs))}"] * (
        options.jobs > 1
    )
    settings = [*run.settings(), *options.set]
    validation = rotdet.train(
        rotdet.load_config(run.detector, [f"data.path={data}", *workers, *settings]), workdir
    )
    detector, dataset = rotdet.Detector.load(workdir), rotdet.read_dataset(data)
    record = {"settings": settings, "validation": validation}
    stages = {"scores": detector}
    if run.detector == "r3det":
        unrefined = detector.run.settings.changed({"model.refinements": 0})
        first = dataclasses.replace(detector.run, settings=unrefined)
        stages["first_stage"] = rotdet.Detector(first, detector.variables, detector.min_score)
    # Hmean's cut-off is the one that was best on the held-out images.
    how = {"protocol": run.row.protocol, "scale": "training"}
    how["min_score"] = detector.min_score if run.row.protocol == "icdar" else None
    for key, stage in stages.items():
        report = score_model(stage, dataset, options.split, **how)
        record[key] = {threshold: 100 * value for threshold, value in report.scores.items()}
    record |= {"images": len(report.samples), "seconds": round(time.monotonic() - started)}
    record_file(run, options).write_text(json.dumps(record, indent=1))


def read_results(options: argparse.Namespace) -> Results:
    files = {run: record_file(run, options) for run in RUNS}
    return {run: json.loads(file.read_text()) for run, file in files.items() if file.exists()}


def run_apart(run: Run, options: argparse.Namespace) -> bool:
    """In a process of its own. Returns whether it succeeded."""
    log, started = options.out / f"{run.name}.log", time.monotonic()
    command = [sys.executable, *sys.argv, "--alone", run.name]
    with log.open("a") as output:
        status = subprocess.run(command, stdout=output, stderr=output).returncode
    outcome = f"failed; see {log}" if status else "done"
    print(f"{run.name}: {outcome} ({time.monotonic() - started:.0f} s)", file=sys.stderr)
    return not status


def run_all(options: argparse.Namespace) -> bool:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or the first run takes the whole GPU.
    done = {run: record["settings"] for run, record in read_results(options).items()}
    wanted = [
        run
        for run in RUNS
        if vars(options)[run.data]
        and any(fnmatch.fnmatch(run.name, pattern) for pattern in options.only or ["*"])
    ]
    if not wanted:
        sys.exit(f"No run fits --only and the data. The runs: {' '.join(r.name for r in RUNS)}")
    waiting = [run for run in wanted if done.get(run) != [*run.settings(), *options.set]]
    with ThreadPoolExecutor(options.jobs) as pool:
        return all([*pool.map(lambda run: run_apart(run, options), waiting)])


def _cell(scores: dict[str, float]) -> str:
    return " / ".join(f"{scores[key]:.1f}" for key in COLUMNS) if scores else ""


def table(results: Results) -> str:
    """Each cell has the scores at IoU 0.5, at 0.75, and their mean from 0.5 to 0.95."""
    heading = ["Data", "Detector", "Loss", "Ours", "The poster's", "First stage", "Seed 1 - seed 0"]
    lines = [heading, ["---"] * len(heading)]
    for run in (run for run in results if run.seed == 0):
        ours, poster = results[run]["scores"], {}
        if run.loss in MAIN_LOSSES:
            poster = dict(zip(COLUMNS, figures(run.row.published).values(), strict=True))
        other = results.get(run._replace(seed=1), {}).get("scores", {})
        gap = {key: value - ours[key] for key, value in other.items()}
        cells = map(_cell, (ours, poster, results[run].get("first_stage", {}), gap))
        lines.append([run.data, f"`{run.detector}`", f"`{run.loss}`", *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(results: Results) -> Figure:
    panels = list(dict.fromkeys(run[:2] for run in results))
    figure = Figure((3.7 * len(panels), 3.7), layout="constrained")
    x = [int(key) / 100 for key in THRESHOLDS]
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for run in (run for run in results if run[:2] == panel):
            colour = f"C{(MAIN_LOSSES + RSDET_LOSSES).index(run.loss)}"
            label = run.loss + (f", seed {run.seed}" if run.seed else "")
            y = [results[run]["scores"][key] for key in THRESHOLDS]
            axes.plot(x, y, ":" if run.seed else "-", color=colour, label=label)
        metric = "Hmean" if panel[0] == "icdar2015" else "11-point AP"
        axes.set(title=", ".join(panel), xlabel="IoU threshold", ylabel=metric, ylim=(0, 100))
        axes.legend(fontsize="small")
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for data in DATA:
        parser.add_argument(f"--{data}", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1, help="how many runs go at once")
    about = "only the runs whose name fits, such as 'hrsc2016-*-kld-0'. May be repeated"
    parser.add_argument("--only", action="append", metavar="PATTERN", help=about)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    about = "held-out scores the validation images, for trials"
    parser.add_argument("--split", choices=("test", HELD_OUT), default="test", help=about)
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        train_and_score(next(run for run in RUNS if run.name == options.alone), options)
        return 0
    options.out.mkdir(parents=True, exist_ok=True)
    succeeded = run_all(options) if any(vars(options)[data] for data in DATA) else True
    if not (results := read_results(options)):
        sys.exit(f"{options.out} has no results on the {options.split} images.")
    print(table(results))
    plot(results).savefig(options.out / "compare_losses.png", dpi=90)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
