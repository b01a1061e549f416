"""The objects that a detector missed and its false alarms, worst first, each with its reason."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections, Sample
from rotdet.evaluation import matching
from rotdet.evaluation.pairs import flatten, neighbouring
from rotdet.evaluation.protocols import PROTOCOLS, Report

_NEAR = 0.1  # The least IoU at which one shape explains another.


class Mistake(NamedTuple):
    sample: Sample
    found: Detections  # All in that image that pass the cut-off.
    corners: np.ndarray
    reason: str


def _why_missed(sample: Sample, row: int, found: Detections, cut_off: float) -> str:
    overlap, name = geometry.quad_iou(sample.corners[row], found.corners), found.classes
    own, sure = found.labels == sample.labels[row], found.scores >= cut_off
    if (others := np.flatnonzero((overlap > 0.5) & sure & ~own)).size:
        reason = f"taken for {name[found.labels[others[0]]]}"
    elif (doubtful := found.scores[(overlap > 0.5) & own]).size:
        reason = f"scored only {doubtful.max():.2f}"
    elif (best := overlap[own & sure].max(initial=0)) > _NEAR:
        reason = f"IoU only {best:.2f}"
    else:
        reason = "not seen"
    return f"{name[sample.labels[row]]}: {reason}"


def _why_false(sample: Sample, row: int, found: Detections) -> str:
    overlap = geometry.quad_iou(found.corners[row], sample.corners)
    if overlap.max(initial=0) <= _NEAR:
        reason = "no label here"
    elif (label := sample.labels[overlap.argmax()]) != found.labels[row]:
        reason = f"labelled {found.classes[label]}"
    else:
        reason = "found twice" if overlap.max() > 0.5 else f"IoU only {overlap.max():.2f}"
    return f"{found.names[row]} {found.scores[row]:.2f}: {reason}"


def _places(counts: list[int], chosen: np.ndarray) -> Iterator[tuple[int, int]]:
    """The image and row of each index into all images' shapes."""
    starts = np.cumsum([0, *counts])
    images = np.searchsorted(starts, chosen, "right") - 1
    return zip(images.tolist(), (chosen - starts[images]).tolist(), strict=True)


def worst_mistakes(
    report: Report, cut_off: float, count: int
) -> tuple[list[Mistake], list[Mistake]]:
    """Misses that nothing came near, then the largest; and the most confident false alarms."""
    samples, classes = report.samples, len(report.detections[0].classes)
    shown = [found[found.scores >= cut_off] for found in report.detections]
    found, targets = flatten(shown, classes), flatten(samples, classes)
    outcome, _ = next(PROTOCOLS[report.protocol].match(found, targets, [0.5]))
    wrong = np.flatnonzero(outcome == matching.FALSE_ALARM)
    wrong = wrong[np.argsort(-found.scores[wrong], kind="stable")[:count]]

    pairs, nearest = neighbouring(found, targets), np.zeros(len(targets))
    np.maximum.at(nearest, pairs.target, pairs.value)
    missed = np.flatnonzero((nearest <= 0.5) & ~targets.ignore)
    area = geometry.signed_area(targets.corners[missed])
    missed = missed[np.lexsort((-area, nearest[missed] > _NEAR))[:count]]

    misses, alarms = [], []
    for i, row in _places([len(sample.labels) for sample in samples], missed):
        reason = _why_missed(samples[i], row, report.detections[i], cut_off)
        misses.append(Mistake(samples[i], shown[i], samples[i].corners[row], reason))
    for i, row in _places(list(map(len, shown)), wrong):
        reason = _why_false(samples[i], row, shown[i])
        alarms.append(Mistake(samples[i], shown[i], shown[i].corners[row], reason))
    return misses, alarms
