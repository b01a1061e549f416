"""Greedy non-maximum suppression on the host, for any number of boxes."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from rotdet.arrays import Array
from rotdet.geometry.boxes import bounds
from rotdet.geometry.neighbours import measure_pairs, touching_pairs
from rotdet.geometry.overlap import frames, iou_of_frames
from rotdet.geometry.pairwise import reach
from rotdet.geometry.quad_overlap import quad_iou

_FIRST_BLOCK = 256


def check_shapes(shapes: Array, scores: Array) -> int:
    """Their number."""
    if len(shapes) and shapes.shape[1:] not in ((5,), (4, 2)):
        raise ValueError(f"Expected boxes (n, 5) or corners (n, 4, 2), got {shapes.shape}.")
    if scores.shape != (len(shapes),):
        raise ValueError(f"Expected {len(shapes)} scores, one per box, got shape {scores.shape}.")
    return len(shapes)


def _iou_of_rows(a: Array, b: Array) -> Array:
    return iou_of_frames(a.T, b.T)


def scene_nms(
    boxes: Float[Array, "n 5"] | Float[Array, "n 4 2"],
    scores: Float[Array, " n"],
    iou_threshold: float,
    labels: Int[Array, " n"] | None = None,
) -> Bool[Array, " n"]:
    """The mask of `nms`, computed in float64 from neighbouring pairs only."""
    shapes, scores = np.asarray(boxes, np.float64), np.asarray(scores, np.float64)
    keep = np.ones(check_shapes(shapes, scores), bool)
    if len(shapes) == 0:
        return keep
    groups = np.zeros(len(shapes)) if labels is None else np.unique(labels, return_inverse=True)[1]
    overlap: Callable[[Array, Array], Array]
    if shapes.ndim == 3:
        overlap, extent = quad_iou, bounds(shapes)
    else:
        stack = np.array(frames(shapes))
        overlap, shapes, half = _iou_of_rows, stack.T.copy(), reach(stack)
        extent = np.vstack([stack[:2] - half, stack[:2] + half]).T.copy()

    def suppressing_pairs(better: np.ndarray, worse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        i, j = touching_pairs(extent[better], extent[worse], groups[better], groups[worse])
        if better is worse:
            i, j = i[i < j], j[i < j]
        hit = measure_pairs(overlap, shapes, shapes, better[i], worse[j]) > iou_threshold
        return i[hit], j[hit]

    # The best boxes go first, in growing blocks: those they remove are never paired up, which
    # keeps a pile of boxes on one object from costing its square.
    undecided = np.argsort(-scores, kind="stable")
    undecided = undecided[np.isfinite(extent[undecided]).all(axis=1)]
    size = _FIRST_BLOCK
    while len(undecided):
        block, rest = undecided[:size], undecided[size:]
        i, j = suppressing_pairs(block, block)
        alive = [True] * len(block)
        by_rank = np.argsort(i)
        for winner, loser in zip(i[by_rank].tolist(), j[by_rank].tolist(), strict=True):
            if alive[winner]:
                alive[loser] = False
        keep[block] = alive
        keep[rest[suppressing_pairs(block[keep[block]], rest)[1]]] = False
        undecided, size = rest[keep[rest]], size * 8
    return keep
