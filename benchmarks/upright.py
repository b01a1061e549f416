"""Trains on only the upright boxes around a data set's labels, and scores on the rotated ones.

    python benchmarks/upright.py HRSC2016 --out runs/upright --set train.minutes=12

It prints AP on the rotated test labels, and the mean IoU with the true labels of the rotated ones
that the model makes from its training labels. To compare settings, give --held-out.
"""

import argparse
import dataclasses
import json
import time
from pathlib import Path

import numpy as np

import rotdet
from rotdet import geometry
from rotdet.cli.process import reuse_freed_memory
from rotdet.data.records import Dataset, Sample
from rotdet.geometry.inscribed import around

HELD_OUT_EVERY = 6


def made_upright(sample: Sample) -> Sample:
    corners = geometry.to_corners(around(geometry.from_points(sample.corners), 0.0))
    return dataclasses.replace(
        sample, objects=sample.objects.replace(corners=corners, upright=True)
    )


def mean_iou(made: list[Sample], true: list[Sample]) -> float:
    corners = (np.concatenate([s.corners[~s.ignore] for s in group]) for group in (made, true))
    return float(geometry.iou(*map(geometry.from_points, corners)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with rotated labels")
    parser.add_argument("--out", type=Path, required=True, help="for the upright copy and the run")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--held-out", action="store_true", help="score on a sixth of the training")
    parser.add_argument("--keep-every", type=int, metavar="N", help="keep each Nth image rotated")
    arguments = parser.parse_args()
    reuse_freed_memory()

    dataset = rotdet.read_dataset(arguments.data)
    true = dataset.training_samples()
    scored = true[::HELD_OUT_EVERY] if arguments.held_out else dataset.split("test")
    true = [sample for sample in true if sample not in scored]
    upright = [made_upright(sample) for sample in true]
    given = list(upright)
    if every := arguments.keep_every:
        given[::every] = true[::every]

    def only(split: str, samples: list[Sample]) -> Dataset:
        return dataclasses.replace(dataset, splits={split: samples}, lists={})

    # The run reads only this copy, and holds its validation images out of it.
    copy = rotdet.convert(only("train", given), "dota", arguments.out / "data")
    settings = [f"data.path={copy.path}", "data.angles=learn", *arguments.set]
    started, workdir = time.monotonic(), arguments.out / "run"
    validation = rotdet.train(rotdet.load_config("default", settings), workdir)
    seconds, detector = time.monotonic() - started, rotdet.Detector.load(workdir)

    report = rotdet.evaluate(only("test", scored), detector, split="test")
    made = rotdet.rotate_labels(only("train", upright), detector).samples
    figures = {f"AP{key}": 100 * report.scores[key] for key in ("50", "75", "50:95")}
    figures |= {"upright validation AP50": 100 * validation["AP50"], "seconds": seconds}
    figures |= {"made labels' IoU": mean_iou(made, true), "upright IoU": mean_iou(upright, true)}
    about = {"data": arguments.data.name, "on": "held-out" if arguments.held_out else "test"}
    about |= {"protocol": report.protocol, "set": " ".join(arguments.set)}
    print(json.dumps(about | {name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
