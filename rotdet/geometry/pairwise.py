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
_CHUNKS = 1 << 11, 1 << 13
_TILES = 128, 512
_LISTED_PAIR_COST = 8  # In pairs of a whole tile.
_PAIRS_SCREENED_AT_ONCE = 1 << 18


def _all_pairs(a: Array, b: Array) -> Array:
    return iou(a[:, None], b[None])


def _listed(pairs: Float[Array, "6 2 n"]) -> Array:
    return iou_of_frames(pairs[:, 0], pairs[:, 1])


def _tile(a: Array, b: Array) -> Array:
    return iou_of_frames(a[:, :, None], b[:, None])


def _iou_at(both: Float[Array, "6 n"], i: Array, j: Array) -> np.ndarray:
    """The IoU of the pairs (i, j) in a stack of `frames`."""
    chunk = _CHUNKS[len(i) > _CHUNKS[1]]
    pairs = np.zeros((2, len(i) // chunk + 1, chunk), int)
    pairs.reshape(2, -1)[:, : len(i)] = i, j
    parts = [run_on_host(_listed, both.take(part, axis=1)) for part in pairs.swapaxes(0, 1)]
    return np.concatenate([np.asarray(part) for part in parts])[: len(i)]


def _near_pairs(both: Float[Array, "6 n"], count: int, most: float) -> np.ndarray | None:
    """The pairs of the first `count` boxes and the others whose upright boxes may touch.

    They are given as flat indices, or as None if they are more than `most`.
    """
    half, width = reach(both), both.shape[1] - count
    ends = np.array([both[:2] - half, both[:2] + half])
    if not np.isfinite(extent := ends.max() - (origin := ends.min())):
        return None
    # On a grid of one byte, a pair takes a quarter of the time that floats would.
    low, high = ((ends - origin) * (254 / max(extent, 1e-30))).astype(np.uint8)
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
    both = np.array(frames(np.concatenate([boxes_a, boxes_b])))
    dtype, shape, count = both.dtype, (len(boxes_a), len(boxes_b)), len(boxes_a)
    side = _TILES[min(shape) > 2 * _TILES[0]]
    corners = list(itertools.product(*(range(0, length, side) for length in shape)))
    tiled_cost = len(corners) * side**2
    if tiled_cost > _TILES[0] ** 2:
        near = _near_pairs(both, count, tiled_cost / _LISTED_PAIR_COST)
        if near is not None:
            result, (rows, columns) = np.zeros(shape, dtype), np.divmod(near, shape[1])
            result.ravel()[near] = _iou_at(both, rows, count + columns)
            return result
    a, b = (padded(part, len(part) + side).T for part in (both.T[:count], both.T[count:]))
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
    if a.shape[1:] != (5,) or b.shape[1:] != (5,):
        raise ValueError(f"Expected shapes (n, 5) and (m, 5), got {a.shape} and {b.shape}.")
    if is_traced(a, b) or (xp is np and len(a) * len(b) <= _FEW_PAIRS):
        return _all_pairs(a, b)
    return _on_cpu(a, b) if xp is np else run_compiled(_all_pairs, (a, b), (len(a), len(b)))
