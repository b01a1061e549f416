"""Precision-recall curves, and the figures read from them."""

from typing import NamedTuple

import numpy as np


class Curve(NamedTuple):
    """Detections by falling score: whether each is right, and how many targets there are."""

    hits: np.ndarray
    scores: np.ndarray
    targets: int

    @property
    def recall(self) -> np.ndarray:
        return np.cumsum(self.hits) / max(self.targets, 1)

    @property
    def precision(self) -> np.ndarray:
        return np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1)

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def mean_precision_at(self, recalls: np.ndarray) -> float:
        # Recall rises, and precision peaks, only at hits.
        ranks = np.flatnonzero(self.hits) + 1
        found = np.arange(1, len(ranks) + 1)
        best = np.maximum.accumulate(np.append(found / ranks, 0)[::-1])[::-1]
        return float(best[np.searchsorted(found / max(self.targets, 1), recalls)].mean())


def eleven_point_ap(curve: Curve) -> float:
    # As in the DOTA devkit, 3 * 0.1 is a hair above 0.3, which a recall of exactly 0.3 misses.
    return curve.mean_precision_at(np.arange(11) * 0.1)


def area_ap(curve: Curve) -> float:
    return float(curve.envelope[curve.hits].sum() / curve.targets)


def coco_ap(curve: Curve) -> float:
    return curve.mean_precision_at(np.linspace(0, 1, 101))


def hmean(curve: Curve) -> float:
    """The harmonic mean of precision and recall over all the detections."""
    return float(2 * curve.hits.sum() / (len(curve.hits) + curve.targets))


def best_cut_off(curve: Curve) -> float | None:
    """The score cut-off with the highest Hmean, halfway to the next score; None with no hits."""
    if not curve.hits.any():
        return None
    values = np.cumsum(curve.hits) / (np.arange(1, len(curve.hits) + 1) + curve.targets)
    following = np.append(curve.scores[1:], 0)
    best = np.argmax(np.where(curve.scores > following, values, 0))
    return float(curve.scores[best] + following[best]) / 2
