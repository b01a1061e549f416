"""Each protocol's rule for which detections are right.

A rule yields, for each threshold, the outcome of every detection and which targets count.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from rotdet import geometry
from rotdet.evaluation.pairs import Shapes, first_come, neighbouring

HIT, FALSE_ALARM, EXCUSED = 1, 0, -1

Outcomes = Iterator[tuple[np.ndarray, np.ndarray]]


def _rank(found: Shapes) -> np.ndarray:
    return np.argsort(np.argsort(-found.scores, kind="stable"))


def voc(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Outcomes:
    """A detection has one chance: its best target, which must be free and above the threshold."""
    pairs = neighbouring(found, targets)
    pairs = pairs[pairs.value > min(thresholds)]
    pairs = pairs.ordered_by(_rank(found)[pairs.found], -pairs.value, pairs.target)
    best = pairs[np.diff(pairs.found, prepend=-1) != 0]
    for threshold in thresholds:
        close = best[best.value > threshold]
        outcome = np.full(len(found), FALSE_ALARM, np.int8)
        outcome[close.found[np.unique(close.target, return_index=True)[1]]] = HIT
        outcome[close.found[targets.ignore[close.target]]] = EXCUSED
        yield outcome, ~targets.ignore


def _share_covered(found: Shapes, targets: Shapes) -> np.ndarray:
    """For each detection, the largest share of its area that one ignored target covers."""
    pairs = neighbouring(found, targets[targets.ignore], geometry.quad_intersection)
    area = np.abs(geometry.signed_area(geometry.order_corners(found.corners[pairs.found])))
    share = np.zeros(len(found))
    np.maximum.at(share, pairs.found, (pairs.value / np.maximum(area, 1e-30)).round(10))
    return share


def coco(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Outcomes:
    """A detection takes its best free target at or above the threshold. Ignored ones are crowds."""
    pairs = neighbouring(found, targets)
    pairs = pairs[~targets.ignore[pairs.target] & (pairs.value >= min(thresholds))]
    pairs = pairs.ordered_by(_rank(found)[pairs.found], -pairs.value, -pairs.target)
    covered = _share_covered(found, targets)
    for threshold in thresholds:
        outcome = np.where(covered >= threshold, EXCUSED, FALSE_ALARM)
        outcome[first_come(pairs[pairs.value >= threshold]).found] = HIT
        yield outcome, ~targets.ignore


def icdar(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Outcomes:
    """Detections mostly on don't-care text go; each target then takes the first free one."""
    dropped = _share_covered(found, targets) > 0.5
    pairs = neighbouring(found, targets)
    pairs = pairs[~dropped[pairs.found] & ~targets.ignore[pairs.target]]
    pairs = pairs.ordered_by(pairs.target, pairs.found)
    for threshold in thresholds:
        outcome = np.where(dropped, EXCUSED, FALSE_ALARM)
        outcome[first_come(pairs[pairs.value > threshold]).found] = HIT
        yield outcome, ~targets.ignore


def msra(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Outcomes:
    """Boxes are compared upright, and must be within pi/8. Difficult ones count if found."""

    def levelled(shapes: Shapes) -> tuple[Shapes, np.ndarray]:
        boxes = geometry.from_points(shapes.corners)
        corners = geometry.to_corners(boxes * [1, 1, 1, 1, 0])
        return dataclasses.replace(shapes, corners=corners), boxes[:, 4]

    (found, found_angle), (targets, target_angle) = levelled(found), levelled(targets)
    pairs = neighbouring(found, targets)
    turn = geometry.wrap_angle(found_angle[pairs.found] - target_angle[pairs.target])
    pairs = pairs[np.abs(turn) < np.pi / 8]
    pairs = pairs.ordered_by(_rank(found)[pairs.found], -pairs.value)
    for threshold in thresholds:
        matches = first_come(pairs[pairs.value > threshold])
        outcome, counted = np.full(len(found), FALSE_ALARM), ~targets.ignore
        outcome[matches.found], counted[matches.target] = HIT, True
        yield outcome, counted
