"""Scores a model, with no option, on a split's images at other sizes than it was trained on.

python benchmarks/other_scales.py MODEL DATA [--split test] [--images N] [--cases NAME,...]

`--split held-out` takes the training images that the run kept back. No file is georeferenced, so
the scale has to come from the detections. `--scale training` shows what the choice is worth.
"""

import argparse
import collections
import dataclasses
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from rotdet import Detector, read_dataset
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.evaluation.protocols import score
from rotdet.inference.detector import SCORING_MIN_SCORE

Labelled = tuple[np.ndarray, Sample]

# Whether the images pave one scene, and by how much they are then enlarged.
CASES = {
    "originals": (False, 1),
    "enlarged-4": (False, 4),
    "scene": (True, 1),
    "scene-half-pixel-size": (True, 2),
    "scene-twice-pixel-size": (True, 0.5),
}


def load(sample: Sample) -> Labelled:
    return cv2.imread(str(sample.image), cv2.IMREAD_COLOR_RGB), sample


def resized(pixels: np.ndarray, sample: Sample, factor: float) -> Labelled:
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    objects = sample.objects.replace(corners=sample.corners * factor)
    pixels = cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=method)
    return pixels, dataclasses.replace(sample, objects=objects)


def paved(samples: Sequence[Sample]) -> Labelled:
    """One roughly square scene that holds each image once, in rows of like height."""
    pictures = sorted(map(load, samples), key=lambda pair: len(pair[0]))
    width = 2 * int(np.sqrt(sum(pixels[..., 0].size for pixels, _ in pictures)) / 2)
    places, left, top, bottom = [], 0, 0, 0
    for pixels, _ in pictures:
        if left + pixels.shape[1] > width:
            left, top = 0, bottom
        places.append((left, top))
        left, bottom = left + pixels.shape[1], max(bottom, top + len(pixels))
    scene, parts = np.zeros((bottom + bottom % 2, width, 3), np.uint8), []
    for (pixels, sample), (left, top) in zip(pictures, places, strict=True):
        scene[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
        parts.append((sample.corners + np.array([left, top]), sample.labels, sample.ignore))
    objects = Objects(*map(np.concatenate, zip(*parts, strict=True)))
    return scene, Sample("scene", objects, Path("scene"))


def run_case(detector: Detector, samples: Sequence[Sample], case: str, scale: str) -> str:
    as_scene, factor = CASES[case]
    truths = []

    def images() -> Iterator[np.ndarray]:
        for original in [paved(samples)] if as_scene else map(load, samples):
            pixels, truth = resized(*original, factor)
            truths.append(truth)
            yield pixels

    start = time.process_time()
    found = list(detector.stream(images(), min_score=SCORING_MIN_SCORE, scale=scale))
    seconds = time.process_time() - start
    ap50 = 100 * score(truths, found, detector.classes, "area").scores["50"]
    relative = [f.scale.factor * factor / detector.run.sizing.scale for f in found]
    counts = collections.Counter(2.0 ** np.round(np.log2(relative)))
    chosen = ", ".join(f"{count} at {value:g}" for value, count in sorted(counts.items()))
    return f"{case:24} AP50 {ap50:.1f}  {seconds:4.0f} s of CPU  size against training: {chosen}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--scale", default="auto")
    options = parser.parse_args()

    detector = Detector.load(options.model)
    dataset = read_dataset(options.data).with_classes(detector.classes)
    if options.split == "held-out":
        names = set(json.loads((options.model / "run.json").read_bytes())["held_out"])
        samples = [sample for sample in dataset.split("train") if sample.name in names]
    else:
        samples = dataset.split(options.split)
    for case in options.cases.split(","):
        print(run_case(detector, samples[: options.images], case, options.scale), flush=True)
