"""Test accuracy against training time on SSDD, for the default detector and for YOLO11n-obb.

python benchmarks/accuracy_by_time.py SSDD --out DIR [--peer-python PYTHON]

Finished runs are kept in DIR, so more minutes or seeds can be added later. The plot shows them all.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from common import IMPORT_YOLO, ROTDET, evaluate, run
from matplotlib.figure import Figure

# From scratch at 416 px. Its own clock leaves out its start and its last validation.
YOLO_PROGRAM = """
data, out, minutes = sys.argv[1:]
model, shared = YOLO("yolo11n-obb.yaml"), dict(imgsz=416, project=out, exist_ok=True)
model.train(data=f"{data}/peer.yaml", time=float(minutes) / 60, val=False, plots=False, **shared)
options = dict(conf=0.001, save_txt=True, save_conf=True, stream=True, name="found", **shared)
list(model.predict(f"{data}/test/images", verbose=False, **options))
"""


def ours(data: Path, folder: Path, minutes: float, seed: int) -> dict[str, float]:
    run(
        ROTDET,
        "train",
        "--data",
        data,
        "--workdir",
        folder,
        "--minutes",
        minutes,
        f"--set=seed={seed}",
    )
    return evaluate("--data", data, "--model", folder)["scores"]


def peer(data: Path, folder: Path, minutes: float, python: str) -> dict[str, float]:
    if not (converted := folder.with_name("yolo-data")).exists():
        run(ROTDET, "convert", data, "--to", "yolo", "--out", converted)
        # It insists on validation images. These few are from training, and choose nothing.
        few = sorted((converted / "train/images").iterdir())[:4]
        (converted / "few.txt").write_text("\n".join(map(str, few)))
        description = {"train": "train/images", "val": "few.txt", "names": ["ship"]}
        (converted / "peer.yaml").write_text(json.dumps(description))
    run(python, "-c", IMPORT_YOLO + YOLO_PROGRAM, converted, folder, minutes)
    return evaluate("--data", data, "--detections", folder / "found/labels")["scores"]


def report(out: Path) -> None:
    results: dict[str, dict[float, list[list[float]]]] = {}
    for record in sorted(out.glob("*.json")):
        name, minutes, _ = record.stem.split("_")
        scores = [100 * json.loads(record.read_text())[key] for key in ("50", "75", "50:95")]
        results.setdefault(name, {}).setdefault(float(minutes), []).append(scores)
    figure = Figure((6, 3.8), layout="constrained")
    axes = figure.subplots()
    print("| Detector | Minutes | Runs | AP50 | AP75 | AP50:95 |\n" + "|---" * 6 + "|")
    for name, by_time in results.items():
        times = sorted(by_time)
        means = [np.mean(by_time[minutes], axis=0) for minutes in times]
        (line,) = axes.plot(times, [mean[2] for mean in means], "o-", label=name)
        for minutes, mean in zip(times, means, strict=True):
            runs = by_time[minutes]
            axes.plot([minutes] * len(runs), [row[2] for row in runs], "_", color=line.get_color())
            cells = " | ".join(f"{value:.1f}" for value in mean)
            print(f"| {name} | {minutes:g} | {len(runs)} | {cells} |")
    axes.set(xlabel="minutes of training", ylabel="test AP50:95", xlim=(0, None), title="SSDD")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out / "accuracy_by_time.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, nargs="*", default=[5, 10, 20])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-python", help="one that has ultralytics")
    parser.add_argument("--peer-minutes", type=float, nargs="*", default=[20])
    options = parser.parse_args()
    out = options.out.resolve()
    jobs = [
        (f"rotdet_{m:g}_{s}", ours, m, s) for s in range(options.seeds) for m in options.minutes
    ]
    if options.peer_python:
        jobs += [
            (f"YOLO11n-obb_{m:g}_0", peer, m, options.peer_python) for m in options.peer_minutes
        ]
    for name, train, minutes, last in jobs:
        if not (record := out / f"{name}.json").exists():
            record.write_text(json.dumps(train(options.data, out / name, minutes, last)))
    report(out)
