"""The scoring protocols, and the report they give."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rotdet.data.records import Detections, Sample, require_pixels
from rotdet.errors import InputError, unknown
from rotdet.evaluation import curves, matching
from rotdet.evaluation.curves import Curve
from rotdet.evaluation.pairs import Shapes, flatten

PERCENTS = range(50, 100, 5)


class Protocol(NamedTuple):
    match: Callable[[Shapes, Shapes, Sequence[float]], Iterator[matching.Matching]]
    figure: Callable[[Curve], float]
    metric: str
    description: str


PROTOCOLS = {
    "dota": Protocol(matching.voc, curves.eleven_point_ap, "AP", "11-point AP, as in VOC07"),
    "area": Protocol(matching.voc, curves.area_ap, "AP", "area under the curve, as in VOC12"),
    "coco": Protocol(matching.coco, curves.coco_ap, "AP", "101-point AP, all detections count"),
    "icdar": Protocol(matching.icdar, curves.hmean, "Hmean", "ICDAR 2015 Hmean"),
    "msra": Protocol(matching.msra, curves.hmean, "Hmean", "MSRA-TD500's own Hmean"),
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]


@dataclasses.dataclass(frozen=True)
class Report:
    """Scores are fractions, keyed by IoU threshold in percent, with their mean under "50:95"."""

    protocol: str
    scores: dict[str, float]
    classes: dict[str, dict[str, float]]
    unscored: list[str]  # Classes with no target, which are left out of the mean.
    curves: dict[str, dict[str, Curve]]  # By class, then threshold.
    pooled: Curve  # All classes together, at IoU 0.5.
    samples: Sequence[Sample] = dataclasses.field(repr=False)
    detections: Sequence[Detections] = dataclasses.field(repr=False)
    split: str = ""
    trained_on: int | None = None  # How many of the images the model learned from, where known.
    cut_off: float = 0.0  # Detections that score at least this are the confident ones.

    def shown(self) -> list[Detections]:
        """Each image's confident detections."""
        return [found[found.scores >= self.cut_off] for found in self.detections]

    def as_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"protocol": self.protocol, "scores": self.scores}
        summary |= {"split": self.split, "images": len(self.samples), "trained_on": self.trained_on}
        if PROTOCOLS[self.protocol].metric == "Hmean":
            hits, found = int(self.pooled.hits.sum()), len(self.pooled.hits)
            summary |= {"matches": hits, "targets": self.pooled.targets, "detections": found}
            summary |= {"precision": hits / max(found, 1), "recall": hits / self.pooled.targets}
        return {**summary, "classes": self.classes, "classes_without_targets": self.unscored}


def _with_mean(scores: dict[str, float]) -> dict[str, float]:
    return {**scores, "50:95": float(np.mean(list(scores.values())))}


def score(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: str = "area",
) -> Report:
    """Scores each sample's detections, whose labels number the same `classes`."""
    rule = find_protocol(protocol)
    require_pixels(samples)
    if all(sample.ignore.all() for sample in samples):
        raise InputError("There are no objects to score against. Choose another --split.")
    found, targets = flatten(detections), flatten(samples)
    ranked = np.argsort(-found.scores, kind="stable")
    scored = np.unique(targets.labels[~targets.ignore])
    of_class = {label: ranked[found.labels[ranked] == label] for label in scored}
    by_class: dict[str, dict[str, Curve]] = {classes[label]: {} for label in scored}
    pooled = {}

    def curve(rows: np.ndarray, outcome: np.ndarray, counted: np.ndarray) -> Curve:
        rows = rows[outcome[rows] != matching.EXCUSED]
        return Curve(outcome[rows] == matching.HIT, found.scores[rows], int(counted.sum()))

    outcomes = rule.match(found, targets, [percent / 100 for percent in PERCENTS])
    for key, (outcome, _, counted) in zip(map(str, PERCENTS), outcomes, strict=True):
        pooled[key] = curve(ranked, outcome, counted)
        for label, rows in of_class.items():
            by_class[classes[label]][key] = curve(rows, outcome, counted[targets.labels == label])
    figures = {
        name: _with_mean({key: rule.figure(line) for key, line in lines.items()})
        for name, lines in by_class.items()
    }
    if rule.metric == "Hmean":
        overall = {key: rule.figure(line) for key, line in pooled.items()}
    else:
        overall = {key: float(np.mean([row[key] for row in figures.values()])) for key in pooled}
    unscored = [name for name in classes if name not in figures]
    scores = _with_mean(overall)
    return Report(protocol, scores, figures, unscored, by_class, pooled["50"], samples, detections)
