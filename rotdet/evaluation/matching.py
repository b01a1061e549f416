"""Each protocol's rule for which detections are right.

A rule yields one `Matching` for each IoU threshold.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.evaluation.pairs import Pairs, Shapes, first_come, neighbouring

HIT, FALSE_ALARM, EXCUSED = 1, 0, -1


class Matching(NamedTuple):
    outcome: np.ndarray  # For each detection: HIT, FALSE_ALARM or EXCUSED.
    matched: np.ndarray  # Which targets were found.
    counted: np.ndarray  # Which targets count, found or not.
    matches: Pairs

    def belonging(self, own_found: np.ndarray, own_targets: np.ndarray) -> np.ndarray:
        """Which detections are in a group: a hit goes with its target, any other by itself."""
        belongs = own_found.copy()
        belongs[self.matches.found] = own_targets[self.matches.target]
        return belongs


def _matching(matches: Pairs, excused: np.ndarray, targets: Shapes) -> Matching:
    outcome = np.where(excused, np.int8(EXCUSED), np.int8(FALSE_ALARM))
    matched = np.zeros(len(targets), bool)
    outcome[matches.found], matched[matches.target] = HIT, True
    return Matching(outcome, matched, matched | ~targets.ignore, matches)


def _rank(found: Shapes) -> np.ndarray:
    return np.argsort(found.ranked)


def voc(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Iterator[Matching]:
    """A detection has one chance: its best target, which must be free and above the threshold."""
    pairs = neighbouring(found, targets)
    pairs = pairs[pairs.value > min(thresholds)]
    pairs = pairs.ordered_by(_rank(found)[pairs.found], -pairs.value, pairs.target)
    best = pairs[np.diff(pairs.found, prepend=-1) != 0]
    for threshold in thresholds:
        close = best[best.value > threshold]
        excused = np.zeros(len(found), bool)
        excused[close.found] = targets.ignore[close.target]
        close = close[~excused[close.found]]
        yield _matching(close[np.unique(close.target, return_index=True)[1]], excused, targets)


def _share_covered(found: Shapes, targets: Shapes) -> np.ndarray:
    """For each detection, the largest share of its area that one ignored target covers."""
    pairs = neighbouring(found, targets[targets.ignore], geometry.quad_intersection)
    share = np.zeros(len(found))
    np.maximum.at(share, pairs.found, (pairs.value / found[pairs.found].areas).round(10))
    return share


def coco(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Iterator[Matching]:
    """A detection takes its best free target at or above the threshold. Ignored ones are crowds."""
    pairs = neighbouring(found, targets)
    pairs = pairs[~targets.ignore[pairs.target] & (pairs.value >= min(thresholds))]
    pairs = pairs.ordered_by(_rank(found)[pairs.found], -pairs.value, -pairs.target)
    covered = _share_covered(found, targets)
    for threshold in thresholds:
        yield _matching(first_come(pairs[pairs.value >= threshold]), covered >= threshold, targets)


def icdar(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Iterator[Matching]:
    """Detections mostly on don't-care text go; each target then takes the first free one."""
    dropped = _share_covered(found, targets) > 0.5
    pairs = neighbouring(found, targets)
    pairs = pairs[~dropped[pairs.found] & ~targets.ignore[pairs.target]]
    pairs = pairs.ordered_by(pairs.target, pairs.found)
    for threshold in thresholds:
        yield _matching(first_come(pairs[pairs.value > threshold]), dropped, targets)


def msra(found: Shapes, targets: Shapes, thresholds: Sequence[float]) -> Iterator[Matching]:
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
        yield _matching(matches, np.zeros(len(found), bool), targets)
