"""A model's rotated boxes beside upright labels: to score them, or to make rotated labels."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rotdet import console, geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Dataset, Detections, Sample, require_images, require_pixels
from rotdet.errors import InputError
from rotdet.geometry.inscribed import around, inscribed, merit, most_like
from rotdet.geometry.neighbours import touching_pairs
from rotdet.inference.detector import SCORING_MIN_SCORE, Detector
from rotdet.labels.reading import PathLike, read_dataset
from rotdet.labels.summary import say_problems
from rotdet.labels.upright import marked_upright
from rotdet.settings.class_lists import named_labels

_NMS_IOU = 0.7  # A crowded object's own box must outlive its neighbours'.
_LEAST_FIT = 0.3  # The IoU of a label with the upright box around a detection of its object.


def as_labelled[D: Detections](found: D, sample: Sample) -> D:
    """For scoring: a detection whose nearest label is upright becomes the upright box around it."""
    if not sample.objects.upright.any():
        return found
    boxes, labels = found.boxes, geometry.from_points(sample.corners)
    outer = around(boxes, 0.0)
    rows, own = _touching(sample.corners, found)
    shapes = np.where(sample.objects.upright[rows, None], outer[own], boxes[own])
    best = _best_of_each(own, geometry.iou(labels[rows], shapes))
    changed, corners = own[best][sample.objects.upright[rows[best]]], found.corners.copy()
    corners[changed] = geometry.to_corners(outer[changed])
    return dataclasses.replace(found, corners=corners)


def _touching(corners: Float[np.ndarray, "n 4 2"], found: Detections) -> tuple[np.ndarray, ...]:
    """The rows of labels and of detections whose bounds overlap, whatever their classes."""
    groups = np.zeros(len(corners), int), np.zeros(len(found), int)
    return touching_pairs(geometry.bounds(corners), geometry.bounds(found.corners), *groups)


def _best_of_each(owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each owner's greatest value lies."""
    order = np.argsort(-values, kind="stable")
    return order[np.unique(owners[order], return_index=True)[1]]


def _rotated(objects: Objects, found: Detections) -> Objects:
    rows, own = _touching(objects.corners, found)
    labels, boxes = geometry.from_points(objects.corners)[rows], found.boxes[own]
    fits = objects.upright[rows] & (geometry.iou(labels, around(boxes, 0.0)) >= _LEAST_FIT)
    best = _best_of_each(rows, np.where(fits, merit(labels, boxes, found.scores[own]), -1))
    best = best[fits[best]]
    corners, upright = objects.corners.copy(), objects.upright.copy()
    corners[rows[best]] = geometry.to_corners(most_like(inscribed(labels[best]), boxes[best]))
    upright[rows[best]] = False
    return objects.replace(
        corners=corners, upright=upright, has_front=objects.has_front & ~objects.upright
    )


def rotate_labels(
    data: PathLike | Sequence[PathLike] | Dataset,
    model: PathLike | Detector,
    *,
    data_format: str | None = None,
    **options: Any,
) -> Dataset:
    """The data with a rotated box for each upright label, which `rotdet.convert` can write.

    The new box touches all four sides of the old. Order, classes, flags and rotated labels stay as
    they are, as do labels in which the model sees nothing, and its `augment.keep_upright` classes.

    Args:
        data: What `read_dataset` takes, or what it returns.
        model: A `Detector`, or what `Detector.load` takes. Its classes need not be the data's.
        data_format: The data's format, where it should not be recognised.
        **options: How the model sees the images, as for `Detector.attempts`.
    """
    detector = Detector.load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(data, Dataset):
        data = read_dataset(data, data_format)
        say_problems(data)
    require_pixels(data.samples)
    kept = named_labels(detector.run.settings.augment.keep_upright, data.classes)
    new = {sample: marked_upright(sample, kept) for sample in data.samples}
    wanted = [sample for sample in new if new[sample].objects.upright.any()]
    if not wanted:
        raise InputError(f"{data.path}: has no upright labels, so there are none to rotate.")
    before = sum(int(new[sample].objects.upright.sum()) for sample in wanted)
    pictured, _ = require_images(wanted, data.path)
    options = {"min_score": SCORING_MIN_SCORE, "nms_iou": _NMS_IOU} | options
    with console.counting("Detecting", len(pictured)) as update:
        results = detector.stream(pictured, on_progress=update, **options)
        for sample, found in zip(pictured, results, strict=True):
            new[sample] = dataclasses.replace(sample, objects=_rotated(new[sample].objects, found))
    left = [(s.label_file, n) for s in wanted if (n := int(new[s].objects.upright.sum()))]
    console.say(f"Rotated {before - sum(n for _, n in left)} of {before} upright labels.")
    if left:
        console.say(
            f"Note: the others, such as {left[0][1]} in {left[0][0]}, stay upright: the model "
            "sees nothing in them, or their image is missing."
        )
    splits, lists = (
        {name: [new[sample] for sample in samples] for name, samples in group.items()}
        for group in (data.splits, data.lists)
    )
    return dataclasses.replace(data, splits=splits, lists=lists)
