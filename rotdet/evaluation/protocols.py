"""The scoring protocols, and the report they give."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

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


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """Scores are fractions, keyed by IoU threshold in percent, with their mean under "50:95"."""

    protocol: str
    scores: dict[str, float]
    classes: dict[str, dict[str, float]]
    class_names: tuple[str, ...]  # In the order of their numbers, with or without targets.
    curves: dict[str, dict[str, Curve]] = dataclasses.field(repr=False)  # By class and threshold.
    pooled: Curve = dataclasses.field(repr=False)  # All classes together, at IoU 0.5.
    samples: Sequence[Sample] = dataclasses.field(repr=False)
    detections: Sequence[Detections] = dataclasses.field(repr=False)
    # Those two flattened, and how they matched at each threshold.
    targets: Shapes = dataclasses.field(repr=False)
    found: Shapes = dataclasses.field(repr=False)
    matchings: Sequence[matching.Matching] = dataclasses.field(repr=False)
    split: str = ""
    trained_on: int | None = None  # How many of the images the model learned from, where known.
    cut_off: float = 0.0  # Detections that score at least this are the confident ones.
    cut_off_reason: str = "all detections count"

    @property
    def unscored(self) -> list[str]:
        """Classes with no target, which are left out of the mean."""
        return [name for name in self.class_names if name not in self.classes]

    def shown(self) -> list[Detections]:
        """Each image's confident detections."""
        return [found[found.scores >= self.cut_off] for found in self.detections]


def _with_mean(scores: dict[str, float]) -> dict[str, float]:
    return {**scores, "50:95": float(np.mean(list(scores.values())))}


def _curves(
    found: Shapes, ranked: np.ndarray, targets: np.ndarray, matchings: Sequence[matching.Matching]
) -> dict[str, Curve]:
    """By threshold, for some targets and detections, given as indices and by falling score."""
    traced, scores = {}, found.scores[ranked]
    for percent, match in zip(PERCENTS, matchings, strict=True):
        outcome, count = match.outcome[ranked], int(match.counted[targets].sum())
        kept = outcome != matching.EXCUSED
        traced[str(percent)] = Curve(outcome[kept] == matching.HIT, scores[kept], count)
    return traced


def _figures(rule: Protocol, traced: dict[str, Curve]) -> dict[str, float]:
    return _with_mean({key: rule.figure(curve) for key, curve in traced.items()})


def _class_curves(
    found: Shapes, targets: Shapes, matchings: Sequence[matching.Matching], scored: np.ndarray
) -> dict[int, dict[str, Curve]]:
    """For each class that has one of the `scored` targets."""
    labels = found.labels[found.ranked]
    return {
        label: _curves(
            found, found.ranked[labels == label], np.flatnonzero(targets.labels == label), matchings
        )
        for label in np.unique(targets.labels[scored]).tolist()
    }


def _mean(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return _with_mean(
        {key: float(np.mean([row[key] for row in rows])) for key in map(str, PERCENTS)}
    )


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
    matchings = list(rule.match(found, targets, [percent / 100 for percent in PERCENTS]))
    traced = _class_curves(found, targets, matchings, ~targets.ignore)
    by_class = {classes[label]: own for label, own in traced.items()}
    figures = {name: _figures(rule, own) for name, own in by_class.items()}
    pooled = _curves(found, found.ranked, np.arange(len(targets)), matchings)
    scores = _figures(rule, pooled) if rule.metric == "Hmean" else _mean([*figures.values()])
    scored = samples, detections, targets, found, matchings
    return Report(protocol, scores, figures, tuple(classes), by_class, pooled["50"], *scored)


def scores_among(
    report: Report, own_found: np.ndarray, own_targets: np.ndarray
) -> dict[str, float]:
    """The report's scores for one group of shapes, given as masks. Empty if it has no targets."""
    rule, found, targets = PROTOCOLS[report.protocol], report.found, report.targets
    if not (scored := own_targets & ~targets.ignore).any():
        return {}
    matchings = [
        match._replace(
            outcome=np.where(
                match.belonging(own_found, own_targets), match.outcome, matching.EXCUSED
            ),
            counted=match.counted & own_targets,
        )
        for match in report.matchings
    ]
    if rule.metric == "Hmean":
        return _figures(rule, _curves(found, found.ranked, np.arange(len(targets)), matchings))
    traced = _class_curves(found, targets, matchings, scored)
    return _mean([_figures(rule, own) for own in traced.values()])
