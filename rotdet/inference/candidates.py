"""Which of a view's candidates enter NMS, whatever runs the network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from rotdet import geometry
from rotdet.arrays import Array

_PIXELS_PER_CANDIDATE = 128


class Kept(NamedTuple):
    """What NMS left in one view, best first, in the view's pixels."""

    shapes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


class CutOffs(NamedTuple):
    lowest: float  # Nothing that scores less is reported.
    complete: float  # From this score up nothing is left out, however crowded the view.
    nms_iou: float


def usual_limit(shape: Sequence[int]) -> int:
    """How many candidates of a view enter NMS, unless it proves to be crowded."""
    return max(256, shape[0] * shape[1] // _PIXELS_PER_CANDIDATE)


def is_crowded(
    scores: Float[Array, "*batch anchors classes"], limit: int, min_score: Array
) -> Bool[Array, "*batch"]:
    """Do an image's candidates overflow `limit`, or take up most of the proposals?"""
    return (scores >= min_score).sum(axis=(-2, -1)) > min(limit, scores.shape[-2] // 2)


def suppress_on_host(
    shapes: Float[np.ndarray, "anchors classes_or_1 ..."],
    scores: Float[np.ndarray, "anchors classes"],
    cut_offs: CutOffs,
    limit: int,
) -> Kept:
    """NMS on the best `limit` candidates and, in a crowd, on all above the complete cut-off too."""
    if is_crowded(scores, limit, cut_offs.complete):
        limit += int(np.sum(scores >= cut_offs.complete))
    rows, labels = np.nonzero((scores >= cut_offs.lowest) & (scores > 0))
    best = np.argsort(-scores[rows, labels], kind="stable")[:limit]
    rows, labels = rows[best], labels[best]
    found = Kept(shapes[rows, labels % shapes.shape[1]], scores[rows, labels], labels)
    kept = geometry.scene_nms(found.shapes, found.scores, cut_offs.nms_iou, labels)
    return Kept(*(part[kept] for part in found))
