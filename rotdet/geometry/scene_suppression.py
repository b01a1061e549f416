"""Greedy non-maximum suppression on the host, for any number of boxes."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from rotdet.arrays import Array, as_floats
from rotdet.geometry.boxes import bounds
from rotdet.geometry.neighbours import TooManyPairs, measure_pairs, touching_pairs
from rotdet.geometry.overlap import divide_or_zero, frames, iou_of_frames, reach
from rotdet.geometry.polygons import order_corners, signed_area
from rotdet.geometry.quad_overlap import quad_iou

_LEAST_BLOCK = 256
_PAIRS_AT_ONCE = 1 << 19


def check_shapes(shapes: Array, scores: Array) -> int:
    """Their number."""
    if len(shapes) and shapes.shape[1:] not in ((5,), (4, 2)):
        raise ValueError(f"Expected boxes (n, 5) or corners (n, 4, 2), got {shapes.shape}.")
    if scores.shape != (len(shapes),):
        raise ValueError(f"Expected {len(shapes)} scores, one per box, got shape {scores.shape}.")
    return len(shapes)


def cores(
    shapes: Float[Array, "n 5"] | Float[Array, "n 4 2"], threshold: Array
) -> Float[Array, "4 n"]:
    """Upright bounds, shrunk. Shapes whose cores lie apart have an IoU of at most `threshold`.

    A share s of a shape's area, at most, lies beyond each side of its core. Two shapes with a
    line between their cores then share at most s of each, which makes an IoU of s / (1 - s).
    """
    xp, shapes = as_floats(shapes)
    if shapes.ndim == 3:
        extent = bounds(shapes).T
        centre, half = (extent[2:] + extent[:2]) / 2, (extent[2:] - extent[:2]) / 2
        filled = divide_or_zero(xp, signed_area(order_corners(shapes)), 4 * half[0] * half[1])
    else:
        # A rectangle thins out towards its bounds, so it may count as filling them.
        centre, half, filled = shapes.T[:2], reach(frames(shapes)), 1
    share = xp.maximum(threshold, 0) / (1 + abs(threshold))
    half = half * xp.maximum(1 - 2 * filled * share, 0)
    return xp.concatenate([centre - half, centre + half])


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
    overlap: Callable[[Array, Array], Array] = quad_iou
    extent = np.ascontiguousarray(cores(shapes, iou_threshold))
    if shapes.ndim == 2:
        overlap, shapes = _iou_of_rows, np.stack(frames(shapes), axis=1)

    def suppressing_pairs(better: np.ndarray, worse: np.ndarray, most: float) -> Array:
        first, second = extent.take(better, axis=1).T, extent.take(worse, axis=1).T
        i, j = touching_pairs(first, second, groups[better], groups[worse], most)
        if better is worse:
            i, j = i[i < j], j[i < j]
        hit = measure_pairs(overlap, shapes, shapes, better[i], worse[j]) > iou_threshold
        return i[hit], j[hit]

    def clear(winners: np.ndarray, rest: np.ndarray) -> None:
        """Drops what the winners suppress, taking fewer at a time where the pairs are many."""
        most = _PAIRS_AT_ONCE + 4 * len(rest) if len(winners) > 1 else np.inf
        try:
            keep[rest[suppressing_pairs(winners, rest, most)[1]]] = False
            return
        except TooManyPairs as error:
            parts = np.array_split(winners, min(len(winners), int(2 * error.count / most) + 1))
        for part in parts:
            clear(part, rest[keep[rest]])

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
        clear(block[keep[block]], rest)
        left = rest[keep[rest]]
        size = size if 2 * len(left) < len(rest) or len(i) > 4 * size else 2 * size
        undecided, may_grow = left, True
    return keep
