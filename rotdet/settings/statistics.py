"""What the choice of settings needs to know about the labels."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.geometry.inscribed import inscribed
from rotdet.images.tiling import Sizing

_UPRIGHT_AGREEMENT = 0.5  # From 0, if objects point anywhere, to 1 if they all point one way.
_GUESSES_AT_ONCE = 4096


class LabelStatistics(NamedTuple):
    """The objects that training learns from, at the scale at which the network sees them."""

    boxes: np.ndarray
    labels: np.ndarray
    images: int
    area: float  # Of all the images together.

    @classmethod
    def of(cls, samples: Sequence[Sample], sizing: Sizing) -> "LabelStatistics":
        scaled = [s.corners[~s.ignore] * sizing.scale_for(s.size or (1, 1)) for s in samples]
        return cls(
            geometry.from_points(np.concatenate(scaled)),
            np.concatenate([sample.labels[~sample.ignore] for sample in samples]),
            len(samples),
            sum(sizing.scaled_area(sample.size or (1, 1)) for sample in samples),
        )

    @property
    def diagonals(self) -> np.ndarray:
        return np.hypot(self.boxes[:, 2], self.boxes[:, 3])

    @property
    def lean(self) -> float | None:
        """Degrees from their upright within which 95% of long objects lie, if they have one.

        They have one if they agree on a direction, as lines of text or standing people do.
        """
        return _lean(self.boxes)


def _lean(boxes: np.ndarray) -> float | None:
    _, _, w, h, theta = boxes.T
    directions = np.exp(2j * theta[w > 1.3 * h])
    # A few objects agree by chance.
    chance = 2 / math.sqrt(len(directions) + 1)
    if len(directions) == 0 or abs(directions.mean()) <= max(_UPRIGHT_AGREEMENT, chance):
        return None
    leans = np.abs(np.angle(directions / directions.mean(), deg=True)) / 2
    return float(np.quantile(leans, 0.95).round())


def likely_shapes(samples: Sequence[Sample]) -> list[Sample]:
    """With each upright label replaced by a guess at its object's length and thickness.

    An upright box overstates the thickness, except of an object that lies along an axis. So the
    most elongated labels of a class show its proportions. The guesses keep the labels' angles.
    """
    objects = Objects.joined([sample.objects for sample in samples])
    boxes, guessed = geometry.from_points(objects.corners), objects.upright & ~objects.ignore
    for label in np.unique(objects.labels[guessed]):
        own = np.flatnonzero(guessed & (objects.labels == label))
        # Where most lie along an axis, as text does, the longest are just longer than the rest.
        share = 0.95 if _lean(boxes[own]) is None else 0.75
        ratio = np.quantile(boxes[own, 2] / boxes[own, 3], share)
        for rows in np.array_split(own, 1 + len(own) // _GUESSES_AT_ONCE):
            sides = inscribed(boxes[rows])[..., 2:4]
            best = np.abs(np.log(sides[..., 0] / sides[..., 1] / ratio)).argmin(axis=1)
            boxes[rows, 2:4] = sides[np.arange(len(rows)), best]
    corners = np.where(guessed[:, None, None], geometry.to_corners(boxes), objects.corners)
    parts = np.split(corners, np.cumsum([len(sample.objects) for sample in samples])[:-1])
    return [
        dataclasses.replace(sample, objects=sample.objects.replace(corners=part))
        for sample, part in zip(samples, parts, strict=True)
    ]
