"""Whether the order of labels' corners says where the objects' fronts are.

Any four corners have a first edge, but many files put it wherever a rule or a click happened to.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.console import say
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.errors import InputError

_FEWEST = 24  # Fewer objects show any pattern by chance.
_LONG = 1.3  # The ratio of sides from which an object has ends.
_STRAYS = 0.02  # The share of labels that may break a rule.
_SLACK = 30  # Degrees by which a rule's range may be blurred.
_ONE_WAY = 0.5  # From 0, if objects lie at all angles, to 1 if they are all parallel.
_CONVENTION = "follow a rule of the file: objects lie at all angles, yet first edges face one way"
_ARBITRARY = "have a long side as their first edge about as often as a short one"
_FIX = (
    "Make each object's front, or the top of its text, the edge from its first corner to its "
    "second; `rotdet inspect --draw` shows it. Or leave out model.heading."
)


class _Fronts(NamedTuple):
    headings: np.ndarray  # In degrees.
    at_end: np.ndarray  # Which are a short side of a long object.
    at_side: np.ndarray

    @classmethod
    def of(cls, corners: np.ndarray) -> "_Fronts":
        a, b, c, d = np.moveaxis(corners, 1, 0)
        depth, width = np.hypot(*(a + b - c - d).T), np.hypot(*(b + c - a - d).T)
        headings = np.degrees(geometry.headings(corners))
        return cls(headings, depth > _LONG * width, width > _LONG * depth)


def _span(degrees: np.ndarray) -> float:
    """The least arc that holds all the directions but for a few strays."""
    ordered = np.sort(degrees % 360)
    held = len(ordered) - int(_STRAYS * len(ordered))
    return float((np.r_[ordered, ordered + 360][held - 1 :][: len(ordered)] - ordered).min())


def _lie_at_all_angles(degrees: np.ndarray, period: int) -> bool:
    counts = np.histogram(degrees % period, 6, (0, period))[0]
    agreement = abs(np.exp(2j * np.pi * degrees / period).mean())
    return bool(agreement < _ONE_WAY and counts.min() >= _STRAYS * len(degrees))


def doubt_about(corners: np.ndarray) -> str | None:
    """Why the first edges of these objects, which are of one kind, are plainly not their fronts."""
    if len(corners) < _FEWEST:
        return None
    headings, at_end, at_side = _Fronts.of(corners)
    long, span = at_end | at_side, _span(headings)
    # A rule that sees only the outline has half a turn to choose from, or a quarter for a square.
    if long.mean() >= 0.5:
        angles, period = (headings + 90 * at_side)[long], 180
    else:
        angles, period = headings, 90
    if span <= period + _SLACK and _lie_at_all_angles(angles, period):
        return _CONVENTION
    mixed = min(at_end.sum(), at_side.sum()) >= max(_FEWEST / 3, len(corners) / 4)
    return _ARBITRARY if mixed and span > 180 else None


def face_every_way(corners: np.ndarray) -> bool:
    """Whether the first edges go further round than any rule would take them, and not at random."""
    enough = len(corners) >= _FEWEST
    return enough and _span(_Fronts.of(corners).headings) > 270 and not doubt_about(corners)


def _fronted(samples: Sequence[Sample]) -> Objects:
    objects = Objects.joined([Objects.none(), *(sample.objects for sample in samples)])
    return objects[objects.has_front & ~objects.ignore]


def _doubts(objects: Objects) -> dict[int, str]:
    """By class."""
    groups = {i: objects.corners[objects.labels == i] for i in set(objects.labels.tolist())}
    doubts = {label: doubt_about(corners) for label, corners in groups.items()}
    if _CONVENTION in (*doubts.values(), doubt_about(objects.corners)):
        # The files have a rule, so a class that keeps to it shows nothing, even if it lies level.
        for label, corners in groups.items():
            if _span(_Fronts.of(corners).headings) <= 180 + _SLACK:
                doubts[label] = doubts[label] or _CONVENTION
    return {label: doubt for label, doubt in doubts.items() if doubt}


def with_true_fronts(samples: Sequence[Sample]) -> list[Sample]:
    """The samples, with no fronts for the classes whose corners are in a meaningless order."""
    if not (doubted := list(_doubts(_fronted(samples)))):
        return list(samples)
    trusted = (s.objects.has_front & ~np.isin(s.labels, doubted) for s in samples)
    return [
        dataclasses.replace(sample, objects=sample.objects.replace(has_front=has_front))
        for sample, has_front in zip(samples, trusted, strict=True)
    ]


def require_fronts(samples: Sequence[Sample], classes: Sequence[str], where: Path) -> None:
    """Refuses labels that cannot teach a heading, and names the classes that will not learn one."""
    objects = _fronted(samples)
    if not len(objects):
        raise InputError(
            f"{where}: no label has a front, as masks and upright boxes do not. {_FIX}"
        )
    doubts = _doubts(objects)
    if np.isin(objects.labels, list(doubts)).mean() > 0.5:
        label = max(doubts, key=lambda label: np.sum(objects.labels == label))
        raise InputError(
            f"{where}: the order of the corners gives no front. The labels of "
            f"{classes[label]!r} {doubts[label]}. {_FIX}"
        )
    learned = set(objects.labels.tolist()) - doubts.keys()
    if others := [name for label, name in enumerate(classes) if label not in learned]:
        say(f"Note: these classes' labels give no front, so none is learned: {', '.join(others)}.")


def may_be_mirrored(samples: Sequence[Sample]) -> bool:
    """Whether the fronts are ends, as of ships and cars, whose mirror images are ships and cars.

    Mirrored text is not text, and a front on an object's left side would move to its right.
    """
    objects = _fronted(with_true_fronts(samples))
    _, at_end, at_side = _Fronts.of(objects.corners)
    sideways = (at_side[objects.labels == label].mean() > 0.5 for label in set(objects.labels))
    return bool(at_end.sum() > len(objects) / 2) and not any(sideways)
