"""Test accuracy against training time, for the default detector and for YOLO11n-obb.

python benchmarks/accuracy_by_time.py --out DIR --ssdd SSDD --icdar ICDAR --minutes 4 30 --seeds 0 1

Each run leaves a workdir and a JSON record in DIR, and is not made again. The table and the plot
come from all the records there, so with no data set it only reports.
"""

import argparse
import collections
import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import IMPORT_YOLO, ROTDET, evaluate, run
from matplotlib.figure import Figure

import rotdet
from rotdet.data.records import Dataset
from rotdet.evaluation.curves import best_cut_off
from rotdet.evaluation.protocols import PROTOCOLS
from rotdet.options import parsed
from rotdet.settings.schema import HOST_KEYS, SAVED, flattened

Record = dict[str, Any]


class Benchmark(NamedTuple):
    title: str
    protocol: str
    poster: dict[str, tuple[float, float, float]]  # The KLD poster's, at `THRESHOLDS`.


THRESHOLDS = ("50", "75", "50:95")
RETINANET, R3DET, PEER = "RetinaNet-KLD", "R3Det-KLD", "YOLO11n-obb"
BENCHMARKS = {
    "ssdd": Benchmark("SSDD", "area", {}),
    "nwpu": Benchmark("NWPU VHR-10", "dota", {}),
    "hrsc": Benchmark(
        "HRSC2016", "dota", {RETINANET: (87.45, 72.39, 57.80), R3DET: (89.97, 77.38, 61.40)}
    ),
    "icdar": Benchmark(
        "ICDAR 2015", "icdar", {RETINANET: (77.92, 43.27, 43.65), R3DET: (79.63, 43.51, 43.61)}
    ),
    "msra": Benchmark("MSRA-TD500", "icdar", {RETINANET: (76.96, 46.95, 45.24)}),
}
REPLAYED = "Replayed: a GPU took the steps that the CPU would take in those minutes."

# From scratch. Its own clock leaves out its start and its last validation. With the default `nbs`
# it would update its weights once in 64 images, which is too seldom for a short run. The time
# overrides `epochs`, but a low number makes it choose its optimiser for short runs, AdamW. Its
# other, MuSGD, takes many seconds a step on a processor without bfloat16.
YOLO_PROGRAM = """
import json
data, out, given = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
model, steps = YOLO("yolo11n-obb.yaml"), []
model.add_callback("on_train_batch_end", lambda _: steps.append(1))
shared = dict(imgsz=given.pop("imgsz", 416), device="cpu", project=out, exist_ok=True)
options = dict(batch=8, nbs=8, cache="ram", epochs=30, val=False, plots=False, **shared)
model.train(data=f"{data}/peer.yaml", **options | given)
options = dict(conf=0.001, save_txt=True, save_conf=True, stream=True, name="found", **shared)
for _ in model.predict(f"{data}/test/images", verbose=False, **options):
    pass
print(len(steps))
"""


def ours(data: Path, protocol: str, folder: Path, settings: Sequence[str]) -> Record:
    changes = (f"--set={setting}" for setting in settings)
    seconds = run(ROTDET, "train", "--data", data, "--workdir", folder, *changes).seconds
    # Naming the split would keep its copies of training images in.
    scored = evaluate("--data", data, "--model", folder, "--protocol", protocol)
    if scored["split"] != "test":
        raise SystemExit(f"{data} has no test split.")
    steps = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["step"]
    chosen = json.loads((folder / "run.json").read_text())["settings"]
    for key in HOST_KEYS:
        del chosen["data"][key.removeprefix("data.")]
    return {"steps": steps, "seconds": seconds, "scores": scored["scores"], "settings": chosen}


def settings_in(file: Path) -> list[str]:
    """All that a CPU chose for a run but its length, so that a GPU does not choose its own."""
    values = flattened(json.loads(file.read_text())["settings"])
    skipped = {*HOST_KEYS, "train.steps", "train.minutes"}
    # 0 stands for "off" where it is below the least value that may be set.
    skipped |= {key for key in SAVED if values.get(key) == 0 and SAVED[key].low > 0}
    return [f"{key}={value}" for key, value in values.items() if key not in skipped and value != ""]


def convert_for_peer(dataset: Dataset, folder: Path) -> None:
    rotdet.convert(dataset, "yolo", folder)
    split = dataset.training_split
    for sample in dataset.training_samples():
        # It would learn don't-care regions as objects, and skip images with a corner outside.
        objects = sample.objects[~sample.ignore]
        corners = (objects.corners / sample.size).clip(0, 1).reshape(-1, 8)
        rows = np.c_[objects.labels, corners]
        np.savetxt(folder / f"{split}/labels/{sample.name}.txt", rows, "%.6g")
    # It insists on validation images. These few are from training, and choose nothing.
    few = sorted((folder / f"{split}/images").iterdir())[:4]
    (folder / "few.txt").write_text("\n".join(map(str, few)))
    description = {"train": f"{split}/images", "val": "few.txt", "names": dataset.classes}
    (folder / "peer.yaml").write_text(json.dumps(description))


def peer(data: Path, protocol: str, folder: Path, settings: Sequence[str], python: str) -> Record:
    given = {key: parsed(value) for key, value in (one.split("=", 1) for one in settings)}
    dataset = rotdet.read_dataset(data)
    converted = folder.with_name(f"{folder.name.partition('_')[0]}-for-yolo")
    if not (converted / "peer.yaml").exists():
        convert_for_peer(dataset, converted)
    program = IMPORT_YOLO + YOLO_PROGRAM
    output, seconds, _ = run(python, "-c", program, converted, folder, json.dumps(given))
    if not output:
        raise SystemExit(f"{python} has no ultralytics.")
    # It writes no file for an image without detections, and there may be no other images.
    found = folder / "found/labels"
    found.mkdir(parents=True, exist_ok=True)
    (found / f"{dataset.split('test')[0].name}.txt").touch()
    report = rotdet.evaluate(dataset, detections=found, split="test", protocol=protocol)
    if PROTOCOLS[protocol].metric == "Hmean":  # In its favour, the test split picks its cut-off.
        best = best_cut_off(report.pooled)
        report = rotdet.evaluate(
            dataset, detections=found, split="test", protocol=protocol, min_score=best
        )
    steps = int(output.split()[-1])
    return {"steps": steps, "seconds": seconds, "scores": report.scores, "settings": given}


def make_runs(options: argparse.Namespace) -> None:
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    given = [name for name in BENCHMARKS if getattr(options, name)]
    lengths = list(itertools.zip_longest(options.minutes, options.replay))
    detector = options.name or (PEER if options.peer_python else "rotdet")
    for seed, (minutes, steps), name in itertools.product(options.seeds, lengths, given):
        stem = f"{name}_{detector}_{minutes:g}_{seed}{'_replayed' if steps else ''}"
        if (file := out / f"{stem}.json").exists():
            continue
        job = getattr(options, name), BENCHMARKS[name].protocol, out / stem
        allowed, settings = minutes * options.slower, [*options.set, f"seed={seed}"]
        if options.peer_python:
            result = peer(*job, [*settings, f"time={allowed / 60}"], options.peer_python)
        else:
            length = f"train.steps={steps}" if steps else f"train.minutes={allowed}"
            copied = settings_in(options.like) if options.like else []
            result = ours(*job, [*copied, *settings, length])
        record = {"data": name, "detector": detector, "minutes": minutes, "seed": seed}
        record |= {"replayed": bool(steps), "slower": options.slower, **result}
        file.write_text(json.dumps(record) + "\n")


class Point(NamedTuple):
    """The runs that differ only in their seed."""

    detector: str
    minutes: float
    replayed: bool
    steps: float
    scores: np.ndarray  # Percentages, with a row for each run and a column for each threshold.


def read_points(out: Path) -> dict[str, list[Point]]:
    """By data set."""
    groups = collections.defaultdict(list)
    for file in out.glob("*.json"):
        one = json.loads(file.read_text())
        groups[one["data"], one["detector"], one["minutes"], one["replayed"]].append(one)
    points: dict[str, list[Point]] = {name: [] for name in BENCHMARKS}
    for key in sorted(groups, key=lambda key: (key[1] == PEER, key)):
        steps = float(np.mean([one["steps"] for one in groups[key]]))
        scores = [[100 * one["scores"][at] for at in THRESHOLDS] for one in groups[key]]
        points[key[0]].append(Point(*key[1:], steps, np.array(scores)))
    return {name: own for name, own in points.items() if own}


def print_table(points: dict[str, list[Point]]) -> None:
    def row(*cells: object) -> None:
        print(f"| {' | '.join(map(str, cells))} |")

    row("Data", "Detector", "Minutes", "Steps", "Runs", *THRESHOLDS)
    print("|---" * 8 + "|")
    for name, own in points.items():
        title, protocol, poster = BENCHMARKS[name]
        data = f"{title}, {PROTOCOLS[protocol].metric}{' (11-point)' * (protocol == 'dota')}"
        for detector, minutes, replayed, steps, scores in own:
            cells = [f"{value:.1f}" for value in scores.mean(axis=0)]
            if len(scores) > 1:
                cells[-1] += f" ({scores[:, -1].min():.1f} to {scores[:, -1].max():.1f})"
            length = f"{minutes:g}{'†' * replayed}", f"{steps:,.0f}"
            row(data, detector, *length, len(scores), *cells)
        for detector, figures in poster.items():
            row(data, f"{detector}, published", "", "", "", *(f"{x:.2f}" for x in figures))
    if any(point.replayed for own in points.values() for point in own):
        print(f"\n† {REPLAYED}")


def draw_panel(axes: Any, name: str, own: list[Point], threshold: str, colours: list[str]) -> None:
    """`colours` lists the detectors, which take Matplotlib's colours in turn."""
    (_, protocol, poster), column = BENCHMARKS[name], THRESHOLDS.index(threshold)
    for detector, group in itertools.groupby(own, lambda point: point.detector):
        series, colour = list(group), f"C{colours.index(detector)}"
        means = [point.scores[:, column].mean() for point in series]
        axes.plot([point.minutes for point in series], means, color=colour, label=detector)
        for point, mean in zip(series, means, strict=True):
            scores, fill = point.scores[:, column], "white" if point.replayed else colour
            axes.vlines(point.minutes, scores.min(), scores.max(), colour)
            axes.plot(point.minutes, mean, "o", color=colour, markerfacecolor=fill)
    for detector, figures in poster.items():
        style = "--" if detector == RETINANET else ":"
        axes.axhline(figures[column], color="0.3", ls=style, label=f"{detector}, published")
    low, high = axes.get_ylim()
    margin = max(0.0, 10 - (high - low)) / 2  # A narrow range would make chance look like a gap.
    axes.set(ylabel=f"test {PROTOCOLS[protocol].metric}{threshold}")
    axes.set_ylim(low - margin, high + margin)
    axes.grid(alpha=0.3)


def draw(points: dict[str, list[Point]], file: Path) -> None:
    every = [point for own in points.values() for point in own]
    detectors = sorted({point.detector for point in every}, key=lambda name: (name == PEER, name))
    times = sorted({point.minutes for point in every})
    figure = Figure((max(6, 2.5 * len(points)), 5.2), layout="constrained")
    grid = figure.subplots(2, len(points), sharex=True, squeeze=False)
    for (top, bottom), (name, own) in zip(grid.T, points.items(), strict=True):
        draw_panel(top, name, own, "50", detectors)
        draw_panel(bottom, name, own, "50:95", detectors)
        top.set_title(BENCHMARKS[name].title)
        bottom.set(xscale="log", xlabel="minutes of training")
        bottom.set_xlim(times[0] / math.sqrt(2), times[-1] * math.sqrt(2))
        bottom.set_xticks(times, [f"{minutes:g}" for minutes in times])
        bottom.set_xticks([], minor=True)
    if any(point.replayed for point in every):
        grid[-1, -1].plot([], "o", color="0.3", markerfacecolor="white", label="† replayed")
    lines = {line.get_label(): line for axes in grid.flat for line in axes.get_lines()}
    named = {label: line for label, line in lines.items() if not label.startswith("_")}
    figure.legend(named.values(), named, loc="outside lower center", ncols=max(3, len(points)))
    figure.savefig(file, dpi=90)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True)
    for name, benchmark in BENCHMARKS.items():
        add(f"--{name}", type=Path, metavar="DIR", help=benchmark.title)
    add("--minutes", type=float, nargs="+", default=[4])
    add("--seeds", type=int, nargs="+", default=[0])
    about = "how much slower this machine is than the reference: runs get that many times as long"
    add("--slower", type=float, default=1, metavar="FACTOR", help=about)
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="ours, or the peer's")
    add("--name", help="what the table calls these runs")
    about = "take these steps, one number for each of --minutes, on whatever device there is"
    add("--replay", type=int, nargs="+", default=[], metavar="STEPS", help=about)
    add("--like", type=Path, metavar="FILE", help="a record or a run.json, whose settings to take")
    add("--peer-python", metavar="PYTHON", help=f"train {PEER} instead, with this Python")
    options = parser.parse_args()
    if options.replay and (len(options.replay) != len(options.minutes) or options.peer_python):
        parser.error("--replay takes one number for each of --minutes, and no --peer-python.")
    if (options.replay or options.like) and sum(bool(vars(options)[n]) for n in BENCHMARKS) != 1:
        parser.error("--replay and --like are for one data set at a time.")
    return options


if __name__ == "__main__":
    options = parse_options()
    make_runs(options)
    if not (points := read_points(options.out)):
        raise SystemExit(f"{options.out} holds no records. Give a data set.")
    print_table(points)
    draw(points, options.out / "accuracy_by_time.png")
