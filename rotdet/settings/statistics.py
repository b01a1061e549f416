"""What the choice of settings needs to know about the labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.records import Sample
from rotdet.images.tiling import Sizing

_UPRIGHT_AGREEMENT = 0.5  # From 0, if objects point anywhere, to 1 if they all point one way.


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
        _, _, w, h, theta = self.boxes.T
        directions = np.exp(2j * theta[w > 1.3 * h])
        # A few objects agree by chance.
        chance = 2 / math.sqrt(len(directions) + 1)
        if len(directions) == 0 or abs(directions.mean()) <= max(_UPRIGHT_AGREEMENT, chance):
            return None
        leans = np.abs(np.angle(directions / directions.mean(), deg=True)) / 2
        return float(np.quantile(leans, 0.95).round())
