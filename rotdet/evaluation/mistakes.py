"""The objects that a detector missed and its false alarms, worst first, each with its reason."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections, Sample
from rotdet.evaluation import matching
from rotdet.evaluation.pairs import Shapes, flatten, neighbouring
from rotdet.evaluation.protocols import PROTOCOLS, Report

NEAR = 0.1  # The least IoU at which one shape explains another.


class Mistake(NamedTuple):
    sample: Sample
    found: Detections  # All in that image that pass the cut-off.
    corners: np.ndarray
    reason: str


class Mistakes(NamedTuple):
    misses: list[Mistake]  # Those that nothing came near go first, then the largest.
    false_alarms: list[Mistake]  # The most confident go first.
    total_misses: int
    total_false_alarms: int


def _why_missed(sample: Sample, row: int, found: Detections, cut_off: float) -> str:
    overlap, name = geometry.quad_iou(sample.corners[row], found.corners), found.classes
    own, sure = found.labels == sample.labels[row], found.scores >= cut_off
    twins = geometry.quad_iou(sample.corners[row], sample.corners) > 0.5
    if ((overlap > 0.5) & sure & own).any():
        twice = (twins & (sample.labels == sample.labels[row])).sum() > 1
        reason = "labelled twice" if twice else "its detection matched otherwise"
    elif (others := np.flatnonzero((overlap > 0.5) & sure & ~own)).size:
        reason = f"taken for {name[found.labels[others[0]]]}"
    elif (doubtful := found.scores[(overlap > 0.5) & own]).size:
        reason = f"scored only {doubtful.max():.2f}"
    elif (best := overlap[own & sure].max(initial=0)) > NEAR:
        reason = f"IoU only {best:.2f}"
    else:
        reason = "not seen"
    return f"{name[sample.labels[row]]}: {reason}"


def _why_false(sample: Sample, row: int, found: Detections) -> str:
    overlap = geometry.quad_iou(found.corners[row], sample.corners)
    if overlap.max(initial=0) <= NEAR:
        reason = "no label here"
    elif (label := sample.labels[overlap.argmax()]) != found.labels[row]:
        reason = f"labelled {found.classes[label]}"
    else:
        reason = "found twice" if overlap.max() > 0.5 else f"IoU only {overlap.max():.2f}"
    return f"{found.names[row]} {found.scores[row]:.2f}: {reason}"


def worst_mistakes(report: Report, count: int) -> Mistakes:
    """At IoU 0.5, by the report's own protocol and cut-off, and at most `count` of each kind."""
    samples, shown = report.samples, report.shown()
    found, targets = flatten(shown), report.targets
    outcome, matched, counted, _ = next(PROTOCOLS[report.protocol].match(found, targets, [0.5]))
    wrong = np.flatnonzero(outcome == matching.FALSE_ALARM)
    wrong = wrong[np.argsort(-found.scores[wrong], kind="stable")]

    pairs, nearest = neighbouring(found, targets), np.zeros(len(targets))
    np.maximum.at(nearest, pairs.target, pairs.value)
    missed = np.flatnonzero(counted & ~matched)
    missed = missed[np.lexsort((-targets[missed].areas, nearest[missed] > NEAR))]

    misses, alarms = [], []
    for i, row in _places(targets, missed[:count]):
        reason = _why_missed(samples[i], row, report.detections[i], report.cut_off)
        misses.append(Mistake(samples[i], shown[i], samples[i].corners[row], reason))
    for i, row in _places(found, wrong[:count]):
        reason = _why_false(samples[i], row, shown[i])
        alarms.append(Mistake(samples[i], shown[i], shown[i].corners[row], reason))
    return Mistakes(misses, alarms, len(missed), len(wrong))


def _places(shapes: Shapes, chosen: np.ndarray) -> Iterator[tuple[int, int]]:
    """The image, and the row within it, of each chosen shape."""
    images = shapes.images[chosen]
    return zip(images, chosen - np.searchsorted(shapes.images, images), strict=True)
