"""What lies behind a score: counts, confusions, scores by size, and errors of angle and heading.

All of it is read from the matches that the report's protocol made, so it agrees with the score.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rotdet import geometry
from rotdet.evaluation.matching import EXCUSED, FALSE_ALARM
from rotdet.evaluation.pairs import Pairs, first_come, neighbouring
from rotdet.evaluation.protocols import Report, scores_among
from rotdet.labels.fronts import with_true_fronts

# COCO's sizes. Each starts at the area of a square with this side, in the image's own pixels.
SIZES = {"small": 0, "medium": 32, "large": 96}


class Counts(NamedTuple):
    """At IoU 0.5 and the cut-off. Ignored objects, and the detections on them, are left out."""

    matches: int
    targets: int
    detections: int

    @property
    def precision(self) -> float:
        return self.matches / max(self.detections, 1)

    @property
    def recall(self) -> float:
        return self.matches / max(self.targets, 1)


class AngleError(NamedTuple):
    """The least turn that makes a match's sides parallel to its label's, from 0 to 45 degrees."""

    mean: float
    median: float
    if_upright: float  # The mean that upright boxes would have on the same objects.


class HeadingScore(NamedTuple):
    """How many of the matches whose labels have a front point the right way."""

    within_15: float  # The share within 15 degrees of their label's heading.
    reversed: float  # The share that have the label's back as their front.
    matches: int


class Group(NamedTuple):
    """The figures of one class, of one size, or of all objects."""

    scores: dict[str, float]  # Empty if there are no targets.
    counts: Counts
    angle_error: AngleError | None  # None if no label with an angle was matched.
    heading: HeadingScore | None = None  # None unless both detections and labels have fronts.


class Diagnostics(NamedTuple):
    overall: Group
    by_class: dict[str, Group]
    by_size: dict[str, Group]
    confusion: Int[np.ndarray, "labelled detected"]


def _sizes(areas: np.ndarray) -> np.ndarray:
    # Rounded, so that a turned square of 32 pixels is as large as an upright one.
    return np.digitize(np.sqrt(areas).round(6), list(SIZES.values())) - 1


def _off_parallel(turn: np.ndarray) -> np.ndarray:
    # Which side of a near-square box is the longer is chance, so a quarter turn is no error.
    # A long box that is turned further than 45 degrees overlaps too little to be a match.
    return np.degrees(np.abs(geometry.wrap_angle(turn, -np.pi / 4, np.pi / 2)))


def _heading_errors(report: Report, matches: Pairs) -> Pairs:
    """The matches that have a front on both sides, with the degrees between their headings."""
    fronts = all(found.has_fronts for found in report.detections)
    samples = with_true_fronts(report.samples) if fronts else report.samples
    has_front = np.concatenate([sample.objects.has_front for sample in samples])
    matches = matches[has_front[matches.target] & fronts]
    # A skewed outline counts as its box does, since that is what a detector is taught.
    found, wanted = (
        geometry.facing(geometry.from_points(corners), geometry.headings(corners))[:, 4]
        for corners in (report.found.corners[matches.found], report.targets.corners[matches.target])
    )
    errors = np.degrees(np.abs(geometry.wrap_angle(found - wanted, -np.pi, 2 * np.pi)))
    return Pairs(matches.found, matches.target, errors)


def _confusion(
    report: Report, right: np.ndarray, wrong: np.ndarray, missed: np.ndarray
) -> np.ndarray:
    """The matches are the diagonal. False alarms then pair off with misses of other classes."""
    alarms, misses = report.found[wrong], report.targets[missed]
    pairs = neighbouring(alarms, misses, any_class=True)
    pairs = pairs[(pairs.value > 0.5) & (alarms.labels[pairs.found] != misses.labels[pairs.target])]
    pairs = first_come(pairs.ordered_by(-alarms.scores[pairs.found], pairs.found, -pairs.value))
    nothing = len(report.class_names)
    matrix = np.zeros((nothing + 1, nothing + 1), int)
    np.add.at(matrix, (report.found.labels[right], report.found.labels[right]), 1)
    np.add.at(matrix, (misses.labels[pairs.target], alarms.labels[pairs.found]), 1)
    np.add.at(matrix[:, nothing], np.delete(misses.labels, pairs.target), 1)
    np.add.at(matrix[nothing], np.delete(alarms.labels, pairs.found), 1)
    return matrix


def diagnose(report: Report) -> Diagnostics:
    found, targets, at_50 = report.found, report.targets, report.matchings[0]
    confident = found.scores >= report.cut_off
    matches = at_50.matches[confident[at_50.matches.found]]
    counted = confident & (at_50.outcome != EXCUSED)

    angled = ~np.concatenate([sample.objects.upright for sample in report.samples])
    measured = matches[angled[matches.target]]
    labelled = geometry.from_points(targets.corners[measured.target])[:, 4]
    detected = geometry.from_points(found.corners[measured.found])[:, 4]
    errors, upright_errors = _off_parallel(detected - labelled), _off_parallel(labelled)
    headed = _heading_errors(report, matches)

    def group(scores: dict[str, float], own_found: np.ndarray, own_targets: np.ndarray) -> Group:
        masks = own_targets[matches.target], own_targets & at_50.counted, own_found & counted
        angle_error, own = None, own_targets[measured.target]
        if own.any():
            figures = errors[own].mean(), np.median(errors[own]), upright_errors[own].mean()
            angle_error = AngleError(*map(float, figures))
        heading, turns = None, headed.value[own_targets[headed.target]]
        if len(turns):
            shares = np.mean(turns <= 15), np.mean(turns > 135)
            heading = HeadingScore(float(shares[0]), float(shares[1]), len(turns))
        return Group(scores, Counts(*(int(mask.sum()) for mask in masks)), angle_error, heading)

    by_class = {
        name: group(report.classes.get(name, {}), found.labels == label, targets.labels == label)
        for label, name in enumerate(report.class_names)
    }
    by_size, found_sizes, target_sizes = {}, _sizes(found.areas), _sizes(targets.areas)
    for index, name in enumerate(SIZES):
        own_found, own_targets = found_sizes == index, target_sizes == index
        scores = scores_among(report, own_found, own_targets)
        by_size[name] = group(scores, at_50.belonging(own_found, own_targets), own_targets)

    missed = at_50.counted.copy()
    missed[matches.target] = False
    confusion = _confusion(report, matches.found, counted & (at_50.outcome == FALSE_ALARM), missed)
    return Diagnostics(group(report.scores, counted, at_50.counted), by_class, by_size, confusion)
