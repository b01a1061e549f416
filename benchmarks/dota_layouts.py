"""Trains with no option on generated scenes that are laid out from DOTA's real labels.

python benchmarks/dota_layouts.py LABELS --out DIR

LABELS has `train` and `val`. Each scene is a window of one label file, so the classes' sizes,
crowds and imbalance are real; only their looks are made up. `val` gives the test split.
"""

import argparse
import colorsys
from pathlib import Path

import cv2
import numpy as np
from common import ROTDET, evaluate, run

import rotdet
from rotdet import geometry
from rotdet.data.records import Sample
from rotdet.labels.formats import dota

SIDE = 1024


def paint(image: np.ndarray, corners: np.ndarray, label: int, rng: np.random.Generator) -> None:
    """Five hues in three patterns, so that colour alone does not tell the class."""
    colour = 255 * np.array(colorsys.hsv_to_rgb(label % 5 / 5, 0.6, rng.uniform(0.7, 1)))
    origin, along, _, across = geometry.to_corners(geometry.from_points(corners))
    stripe, dot = (
        [(0.4, 0), (0.6, 0), (0.6, 1), (0.4, 1)],
        [(0.5, 0.3), (0.7, 0.5), (0.5, 0.7), (0.3, 0.5)],
    )
    mark = origin + np.reshape([[], stripe, dot][label // 5], (-1, 2)) @ [
        along - origin,
        across - origin,
    ]
    outline, mark = (np.round(16 * (points - 0.5)).astype(np.int32) for points in (corners, mark))
    cv2.fillPoly(image, [outline], colour.tolist(), cv2.LINE_AA, 4)
    # A rim, or a ship would vanish in a harbour of its own hue.
    cv2.polylines(image, [outline], True, (0.6 * colour).tolist(), 1, cv2.LINE_AA, 4)
    if len(mark):
        cv2.fillPoly(image, [mark], (0.3 * colour).tolist(), cv2.LINE_AA, 4)


def write_scene(sample: Sample, classes: tuple[str, ...], folder: Path) -> None:
    rng = np.random.default_rng(list(sample.name.encode()))
    centre = sample.corners[rng.integers(len(sample.labels))].mean(axis=0)
    corners = sample.corners - centre + rng.uniform(0.4, 0.6, 2) * SIDE
    whole = np.flatnonzero(((corners > 0) & (corners < SIDE)).all(axis=(1, 2)))
    image = cv2.resize(rng.integers(30, 100, (24, 24, 3), np.uint8), (SIDE, SIDE))
    for row in whole[np.argsort(-geometry.signed_area(corners[whole]))]:
        paint(image, corners[row], sample.labels[row], rng)
    cv2.imwrite(
        folder / f"{sample.name}.jpg",
        cv2.add(image, rng.integers(16, size=image.shape, dtype=np.uint8)),
    )
    scene = Sample(sample.name, sample.objects.replace(corners=corners)[whole], folder)
    (folder / f"{sample.name}.txt").write_text(dota.label_text(scene, classes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    dataset, scenes, workdir = (
        rotdet.read_dataset(options.labels),
        options.out / "scenes",
        options.out / "run",
    )
    for source, split in (("train", "train"), ("val", "test")):
        if not (scenes / split).exists():
            (scenes / split).mkdir(parents=True)
            for sample in filter(lambda sample: len(sample.labels), dataset.split(source)):
                write_scene(sample, dataset.classes, scenes / split)
    seconds = run(ROTDET, "train", "--data", scenes, "--workdir", workdir).seconds
    report = evaluate("--data", scenes, "--model", workdir, "--protocol", "area")
    print(f"Trained in {seconds / 60:.1f} minutes. AP50 {100 * report['scores']['50']:.1f}:")
    print(", ".join(f"{name} {100 * row['50']:.1f}" for name, row in report["classes"].items()))
