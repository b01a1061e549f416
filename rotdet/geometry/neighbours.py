"""Finds and measures the pairs of shapes that can overlap, on the host, in near-linear time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from rotdet.arrays import Array

_X_LEVELS = 1 << 24
_MOST_STRIPS = 1 << 12
_CHUNK = 1 << 13  # Keeps a kernel's temporaries in the processor's cache.


class TooManyPairs(Exception):
    def __init__(self, count: int) -> None:
        self.count = count


def _ranges(
    starts: np.ndarray, stops: np.ndarray, most: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with starts[i] <= j < stops[i]."""
    counts = stops - starts
    if counts.sum() > most:
        raise TooManyPairs(int(counts.sum()))
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def touching_pairs(
    a: Float[Array, "n 4"],
    b: Float[Array, "m 4"],
    groups_a: Int[Array, " n"],
    groups_b: Int[Array, " m"],
    most: float = np.inf,
) -> tuple[Int[Array, " pairs"], Int[Array, " pairs"]]:
    """Indices of the upright bounds in `a` and `b` that overlap and share a group.

    The plane is cut into horizontal strips, and each strip is swept along x. Raises
    `TooManyPairs` rather than look at more than `most`.
    """
    if len(a) == 0 or len(b) == 0:
        return np.zeros(0, int), np.zeros(0, int)
    left, top, right, bottom = np.hstack([a.T, b.T])
    groups = np.concatenate([groups_a, groups_b]).astype(np.int64)
    x_origin, y_origin = left.min(), top.min()
    height = max(3 * np.mean(bottom - top), (bottom.max() - y_origin) / (_MOST_STRIPS - 1), 1e-30)
    first_strip = ((top - y_origin) / height).astype(np.int64)
    shape, strip = _ranges(first_strip, ((bottom - y_origin) / height).astype(np.int64) + 1)

    per_pixel = (_X_LEVELS - 1) / max(right.max() - x_origin, 1e-30)
    lane = ((groups[shape] - groups.min()) * _MOST_STRIPS + strip) * _X_LEVELS
    opens = lane + ((left - x_origin) * per_pixel).astype(np.int64)[shape]
    closes = lane + ((right - x_origin) * per_pixel).astype(np.int64)[shape]
    order = np.argsort(opens)
    in_a = shape[order] < len(a)
    of_a, of_b = order[in_a], order[~in_a]

    def opening_within(outer: np.ndarray, inner: np.ndarray, tied: bool) -> list[np.ndarray]:
        starts = np.searchsorted(opens[inner], opens[outer], "left" if tied else "right")
        i, j = _ranges(starts, np.searchsorted(opens[inner], closes[outer], "right"), most)
        return [outer[i], inner[j]]

    i, j = np.hstack([opening_within(of_a, of_b, True), opening_within(of_b, of_a, False)[::-1]])
    strip, i, j = strip[i], shape[i], shape[j]
    # A pair that shares several strips counts in the first of them.
    real = strip == np.maximum(first_strip[i], first_strip[j])
    real &= (top[i] < bottom[j]) & (top[j] < bottom[i])
    i, j = i[real], j[real]
    real = (left[i] < right[j]) & (left[j] < right[i])
    return i[real], j[real] - len(a)


def measure_pairs(
    measure: Callable[[Array, Array], Array], a: Array, b: Array, i: Array, j: Array
) -> Float[Array, " pairs"]:
    """`measure(a[i], b[j])`, a chunk at a time."""
    values = np.empty(len(i))
    for start in range(0, len(i), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        pair = a.take(i[chunk], axis=0), b.take(j[chunk], axis=0)
        values[chunk] = measure(*map(np.asfortranarray, pair))
    return values
