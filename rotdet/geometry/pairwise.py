"""The IoU of all pairs of two lists of boxes.

Called plainly on a CPU, it works in pieces of a few fixed sizes, so that no new length compiles,
and skips pairs that lie apart.
"""

import itertools

import numpy as np
from jaxtyping import Float

from rotdet.arrays import Array, as_floats
from rotdet.geometry.dispatch import is_traced, on_host, padded, run_compiled, run_on_host
from rotdet.geometry.overlap import frames, iou, iou_of_frames, reach

_FEW_PAIRS = 1 << 11  # NumPy is done with these before JAX could be called.
_CHUNKS = 1 << 10, 1 << 13
_TILES = 128, 512
_LISTED_PAIR_COST = 8  # In pairs of a whole tile.
_PAIRS_SCREENED_AT_ONCE = 1 << 18


def _all_pairs(a: Array, b: Array) -> Array:
    return iou(a[:, None], b[None])


def _tile(a: Array, b: Array) -> Array:
    return iou_of_frames(a[:, :, None], b[:, None])


def _iou_at(a: Float[Array, "6 n"], b: Float[Array, "6 m"], i: Array, j: Array) -> np.ndarray:
    """The IoU of the pairs (i, j) of two stacks of `frames`."""
    chunk = _CHUNKS[len(i) > _CHUNKS[1]]
    rows, columns = (padded(k, (len(k) // chunk + 1) * chunk).reshape(-1, chunk) for k in (i, j))
    parts = [
        run_on_host(iou_of_frames, a.take(r, axis=1), b.take(c, axis=1))
        for r, c in zip(rows, columns, strict=True)
    ]
    return np.concatenate(parts)[: len(i)]


def _near_pairs(a: Array, b: Array, most: float) -> np.ndarray | None:
    """The flat indices of the pairs whose upright boxes may touch; None if more than `most`."""
    both, count, width = np.concatenate([a, b], axis=1), a.shape[1], b.shape[1]
    half = reach(both)
    low, high = both[:2] - half, both[:2] + half
    if not np.isfinite(extent := high.max() - (origin := low.min())):
        return None
    # On a grid of one byte, a pair takes a quarter of the time that floats would.
    low, high = (((x - origin) * (254 / max(extent, 1e-30))).astype(np.uint8) for x in (low, high))
    found, total = [], 0
    for top in range(0, count, rows := max(1, _PAIRS_SCREENED_AT_ONCE // width)):
        these, those = np.s_[:, top : min(top + rows, count), None], np.s_[:, None, count:]
        near = (low[these] <= high[those]) & (high[these] >= low[those])
        total += int(np.count_nonzero(near := near[0] & near[1]))
        if total > most * min(1, 2 * (top + rows) / count):
            return None
        found.append(np.flatnonzero(near) + top * width)
    return np.concatenate(found)


def _on_cpu(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    dtype, shape = np.result_type(boxes_a, boxes_b), (len(boxes_a), len(boxes_b))
    a, b = (np.array(frames(boxes.astype(dtype))) for boxes in (boxes_a, boxes_b))
    side = _TILES[min(shape) > 2 * _TILES[0]]
    corners = list(itertools.product(*(range(0, count, side) for count in shape)))
    tiled_cost = len(corners) * side**2
    near = (
        _near_pairs(a, b, tiled_cost / _LISTED_PAIR_COST) if tiled_cost > _TILES[0] ** 2 else None
    )
    if near is not None:
        result = np.zeros(shape, dtype)
        result.ravel()[near] = _iou_at(a, b, *np.divmod(near, shape[1]))
        return result
    a, b = (padded(stack.T, stack.shape[1] + side).T for stack in (a, b))
    result = np.empty(shape, dtype)
    tiles = (run_on_host(_tile, a[:, i : i + side], b[:, j : j + side]) for i, j in corners)
    # Each tile is copied while the next is computed.
    for (i, j), (tile, _) in zip(
        corners, itertools.pairwise(itertools.chain(tiles, [None])), strict=True
    ):
        place = result[i : i + side, j : j + side]
        place[:] = np.asarray(tile)[: len(place), : place.shape[1]]
    return result


@on_host
def pairwise_iou(a: Float[Array, "n 5"], b: Float[Array, "m 5"]) -> Float[Array, "n m"]:
    """IoU of every box in `a` with every box in `b`."""
    xp, a, b = as_floats(a, b)
    a, b = (boxes.reshape(0, 5) if boxes.size == 0 else boxes for boxes in (a, b))
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"Expected shapes (n, 5) and (m, 5), got {a.shape} and {b.shape}.")
    if is_traced(a, b) or (xp is np and len(a) * len(b) <= _FEW_PAIRS):
        return _all_pairs(a, b)
    return _on_cpu(a, b) if xp is np else run_compiled(_all_pairs, (a, b), (len(a), len(b)))
