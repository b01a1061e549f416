"""Greedy non-maximum suppression on the host, for any number of boxes."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from rotdet.arrays import Array
from rotdet.geometry.boxes import bounds
from rotdet.geometry.neighbours import TooManyPairs, measure_pairs, touching_pairs
from rotdet.geometry.overlap import frames, iou_of_frames
from rotdet.geometry.pairwise import reach
from rotdet.geometry.quad_overlap import quad_iou

_LEAST_BLOCK = 256


def check_shapes(shapes: Array, scores: Array) -> int:
    """Their number."""
    if len(shapes) and shapes.shape[1:] not in ((5,), (4, 2)):
        raise ValueError(f"Expected boxes (n, 5) or corners (n, 4, 2), got {shapes.shape}.")
    if scores.shape != (len(shapes),):
        raise ValueError(f"Expected {len(shapes)} scores, one per box, got shape {scores.shape}.")
    return len(shapes)


def _iou_of_rows(a: Array, b: Array) -> Array:
    return iou_of_frames(a.T, b.T)


def _by_falling_score(scores: np.ndarray) -> np.ndarray:
    order = np.argsort(-scores)  # Several times as fast as the stable sort that ties need.
    return order if (np.diff(scores[order]) < 0).all() else np.argsort(-scores, kind="stable")


def _survivors(count: int, better: np.ndarray, worse: np.ndarray) -> list[bool]:
    alive, by_rank = [True] * count, np.argsort(better)
    for winner, loser in zip(better[by_rank].tolist(), worse[by_rank].tolist(), strict=True):
        if alive[winner]:
            alive[loser] = False
    return alive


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
    groups = np.zeros(len(shapes), int)
    if labels is not None:
        groups = np.unique(labels, return_inverse=True)[1]
    overlap: Callable[[Array, Array], Array]
    if shapes.ndim == 3:
        overlap, extent = quad_iou, bounds(shapes).T.copy()
    else:
        stack = np.array(frames(np.asfortranarray(shapes)))
        overlap, shapes, half = _iou_of_rows, stack.T.copy(), reach(stack)
        extent = np.vstack([stack[:2] - half, stack[:2] + half])

    def suppressing_pairs(better: np.ndarray, worse: np.ndarray, most: float = np.inf) -> Array:
        first, second = extent.take(better, axis=1).T, extent.take(worse, axis=1).T
        i, j = touching_pairs(first, second, groups[better], groups[worse], most)
        if better is worse:
            i, j = i[i < j], j[i < j]
        hit = measure_pairs(overlap, shapes, shapes, better[i], worse[j]) > iou_threshold
        return i[hit], j[hit]

    # A block of the best boxes is settled among itself, and its winners then clear the rest. Those
    # are never paired up, which keeps a pile of boxes on one object from costing its square.
    undecided = _by_falling_score(scores)
    undecided = undecided[np.isfinite(extent).all(axis=0)[undecided]]
    size, may_grow = _LEAST_BLOCK, True
    while len(undecided):
        block, rest = undecided[:size], undecided[size:]
        try:
            i, j = suppressing_pairs(block, block, _LEAST_BLOCK * size)
        except TooManyPairs:
            size, may_grow = max(size // 4, _LEAST_BLOCK), False
            continue
        if may_grow and len(rest) and 5 * len(i) < size:
            size *= 4  # These hardly overlap, so they would clear too few to repay the search.
            continue
        keep[block] = _survivors(len(block), i, j)
        keep[rest[suppressing_pairs(block[keep[block]], rest)[1]]] = False
        left = rest[keep[rest]]
        size = size if 2 * len(left) < len(rest) or len(i) > 4 * size else 2 * size
        undecided, may_grow = left, True
    return keep
