"""Generated scenes of rotated objects, for the demo, the notebooks and the tests."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.labels.formats import dota

# For each class: the ranges of its length (pixels) and aspect ratio, and its colour.
KINDS = {
    "boat": ((30, 52), (2.6, 3.8), (235, 235, 225)),
    "truck": ((24, 40), (1.8, 2.6), (225, 95, 55)),
    "court": ((30, 46), (1.4, 1.8), (70, 185, 105)),
    "pad": ((22, 38), (1.0, 1.0), (230, 200, 70)),
    "rover": ((22, 38), (1.0, 1.0), (150, 130, 235)),
}
_WITH_FRONTS = "boat", "truck", "rover"
DEFAULT_CLASSES = ("boat", "truck", "court")
_SUBPIXEL_BITS = 4


def _paint(image: np.ndarray, kind: str, box: np.ndarray, rng: np.random.Generator) -> None:
    origin, along, _, across = geometry.to_corners(box)
    colour = np.array(KINDS[kind][2]) * rng.uniform(0.75, 1.05) + rng.normal(0, 8, 3)

    def fill(points: Sequence[tuple[float, float]], shade: np.ndarray) -> None:
        outline = origin + np.array(points) @ np.array([along - origin, across - origin]) - 0.5
        fixed = np.round(outline * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(image, [fixed], shade.clip(0, 255).tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)

    def band(start: float, stop: float, margin: float = 0) -> list[tuple[float, float]]:
        return [(start, margin), (stop, margin), (stop, 1 - margin), (start, 1 - margin)]

    fill([(0, 0), (0.75, 0), (1, 0.5), (0.75, 1), (0, 1)] if kind == "boat" else band(0, 1), colour)
    details = {
        "boat": (band(0.2, 0.5, 0.3), 0.45),
        "truck": (band(0.72, 0.8), 0.3),
        "court": (band(0.49, 0.51), 2.5),
        "pad": (band(0.35, 0.65, 0.35), 0.5),
        "rover": (band(0.65, 0.85, 0.3), 0.4),
    }
    fill(details[kind][0], colour * details[kind][1])


def make_scene(
    rng: np.random.Generator,
    size: int = 128,
    classes: Sequence[str] = DEFAULT_CLASSES,
    fronts: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An RGB image, its boxes, and their indices into `classes`.

    With `fronts`, the first edge of a boat's, a truck's or a rover's box is its front.
    """
    ground = rng.uniform((20, 40, 50), (70, 90, 120)) + rng.normal(0, 12, (5, 5, 1))
    image = cv2.resize(ground, (size, size), interpolation=cv2.INTER_CUBIC).clip(0, 255)
    image = image.astype(np.uint8)
    boxes, labels = np.zeros((0, 5)), np.zeros(0, int)
    for label in rng.integers(len(classes), size=rng.integers(3, 10) * size**2 // 128**2):
        length, ratio = (rng.uniform(*limits) for limits in KINDS[classes[label]][:2])
        box = np.array(
            [*rng.uniform(0, size, 2), length, length / ratio, rng.uniform(0, 2 * np.pi)]
        )
        extent = geometry.bounds(geometry.to_corners(box))
        box[:2] += np.maximum(-extent[:2], 0) + np.minimum(size - extent[2:], 0)
        if not geometry.intersection(box + np.array([0, 0, 4, 4, 0]), boxes).any():
            _paint(image, classes[label], box, rng)
            boxes, labels = np.vstack([boxes, box]), np.append(labels, label)
    image = (image + rng.normal(0, 5, image.shape)).clip(0, 255).astype(np.uint8)
    pointing = np.array([fronts and classes[label] in _WITH_FRONTS for label in labels], bool)
    faced = geometry.facing(boxes, boxes[:, 4])
    boxes = geometry.to_le90(boxes)
    boxes[pointing] = faced[pointing]
    return image, boxes, labels


def write_scenes(
    folder: str | os.PathLike[str],
    counts: Mapping[str, int] | None = None,
    *,
    size: int = 128,
    classes: Sequence[str] = DEFAULT_CLASSES,
    seed: int = 0,
    fronts: bool = False,
) -> Path:
    """Writes `counts[split]` scenes for each split in DOTA's layout. Existing scenes are kept."""
    for split, count in (counts or {"train": 600, "val": 40, "test": 100}).items():
        images, labels = Path(folder, split, "images"), Path(folder, split, "labelTxt")
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(exist_ok=True)
        for index in range(count):
            name = f"{split}{index:04}"
            label_file = labels / f"{name}.txt"
            if label_file.exists():
                continue
            rng = np.random.default_rng([seed, index, *split.encode()])
            image, boxes, kinds = make_scene(rng, size, classes, fronts)
            cv2.imencode(".png", image[..., ::-1])[1].tofile(images / f"{name}.png")
            corners = geometry.to_corners(boxes).round(2)
            sample = Sample(name, Objects(corners, kinds), label_file)
            label_file.write_text(dota.label_text(sample, classes), encoding="utf-8")
    return Path(folder)
