"""Greedy non-maximum suppression on static shapes, for compiled code.

It is written with `top_k`, gathers and loops alone, so that it exports to ONNX.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rotdet.arrays import computed_once
from rotdet.geometry.dispatch import by_platform
from rotdet.geometry.overlap import frames, iou_of_frames
from rotdet.geometry.quad_overlap import quad_iou
from rotdet.geometry.scene_suppression import cores

_CPU_BLOCK, _ACCELERATOR_BLOCK = 16, 1024
_MOST_WITHOUT_GROUPS = 1 << 14
_GROUP = 128  # Boxes that lie close together.
_WINNERS_AT_ONCE = 8  # For one group.


class _Shapes(NamedTuple):
    numbers: Float[Array, "k *n"]  # The 6 of a box's `frames`, or the 8 of a quadrilateral.
    labels: Int[Array, "*n"]

    def at(self, rows: Array) -> "_Shapes":
        return _Shapes(computed_once(self.numbers[:, rows]), self.labels[rows])


def _suppresses(winners: _Shapes, others: _Shapes, threshold: Array) -> Bool[Array, "*batch n m"]:
    """Each of (*batch, n) shapes against each of (*batch, m)."""
    a, b = winners.numbers[..., None], others.numbers[..., None, :]
    if len(a) == 8:
        iou = quad_iou(*(jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:], 4, 2) for x in (a, b)))
    else:
        iou = iou_of_frames(a, b)
    same_class = winners.labels[..., None] == others.labels[..., None, :]
    return (computed_once(iou) > threshold) & same_class


def _in_blocks(
    shapes: _Shapes, scores: Array, valid: Array, threshold: Array, block: int
) -> Bool[Array, " n"]:
    """Each turn compares a block of the best undecided boxes with all boxes."""
    block, rows = min(block, len(scores)), jnp.arange(len(scores))

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        undecided, keep = state
        _, best = jax.lax.top_k(jnp.where(undecided, scores, -jnp.inf), block)
        hits = _suppresses(shapes.at(best), shapes, threshold)
        among_best = hits[:, best] & (rows[:block, None] < rows[:block])
        # Those with no better rival in the block win. Its other boxes may wait for the next turn.
        winners = undecided[best] & ~among_best.any(axis=0)
        won = ((best[:, None] == rows) & winners[:, None]).any(axis=0)
        beaten = (hits & winners[:, None]).any(axis=0)
        return undecided & ~won & ~beaten, keep | won

    return jax.lax.while_loop(lambda state: state[0].any(), settle, (valid, valid & False))[1]


def _among_all(shapes: _Shapes, scores: Array, valid: Array, threshold: Array) -> Array:
    settle = functools.partial(_in_blocks, shapes, scores, valid, threshold)
    return by_platform(settle, cpu=_CPU_BLOCK, accelerator=_ACCELERATOR_BLOCK)


def _argsort(keys: Array) -> Array:
    return jax.lax.top_k(-keys.astype(float), keys.shape[-1])[1]


def _group_by_place(x: Array, y: Array) -> Int[Array, "groups group"]:
    """Row numbers, cut into strips along x and then along y. Those past the last row are filler."""
    strips = math.isqrt(len(x) // _GROUP)
    rows = jnp.arange(len(x) + -len(x) % (strips * _GROUP))
    x, y = (jnp.nan_to_num(values)[jnp.minimum(rows, len(x) - 1)] for values in (x, y))
    rows = _argsort(x).reshape(strips, -1)
    return jax.vmap(lambda strip: strip[_argsort(y[strip])])(rows).reshape(-1, _GROUP)


def _among_neighbours(
    shapes: _Shapes, scores: Array, valid: Array, threshold: Array, extent: Float[Array, "4 n"]
) -> Bool[Array, " n"]:
    """Each turn settles the best boxes among themselves. Winners then meet only nearby groups."""
    count, groups = len(scores), _group_by_place(extent[0] + extent[2], extent[1] + extent[3])
    rows = jnp.minimum(groups, count - 1)
    ranks = _argsort(_argsort(-scores))[rows].astype(float)
    grouped, low, high = shapes.at(rows), extent[:2, rows], extent[2:, rows]
    block = min(_ACCELERATOR_BLOCK, count)

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        undecided, keep = state
        merit, places = jax.lax.top_k(jnp.where(undecided, -ranks, -jnp.inf).ravel(), block)
        best, slots = rows.ravel()[places], jnp.arange(block)
        winners = _among_all(shapes.at(best), merit, merit > -jnp.inf, threshold)
        counted = undecided & (low <= high)  # Not where a coordinate is NaN.
        group_low = jnp.where(counted, low, jnp.inf).min(axis=-1)[..., None]
        group_high = jnp.where(counted, high, -jnp.inf).max(axis=-1)[..., None]
        near = (extent[:2, None, best] <= group_high) & (extent[2:, None, best] >= group_low)

        def clear(state: tuple[Array, Array]) -> tuple[Array, Array]:
            to_meet, alive = state
            real, met = jax.lax.top_k(to_meet.astype(float), _WINNERS_AT_ONCE)
            hits = _suppresses(shapes.at(best[met]), grouped, threshold)
            hits &= (real > 0)[..., None] & (-merit[met][..., None] < ranks[:, None])
            last = jnp.where(real > 0, met, block).max(axis=1, keepdims=True)
            return to_meet & (slots > last), alive & ~hits.any(axis=1)

        start = near[0] & near[1] & winners, undecided
        _, alive = jax.lax.while_loop(lambda state: state[0].any(), clear, start)
        in_block = -ranks >= merit.min()  # With a slice in place of min, XLA would sort them all.
        return alive & ~in_block, keep | (alive & in_block)

    start = valid[rows] & (groups < count)
    _, keep = jax.lax.while_loop(lambda state: state[0].any(), settle, (start, start & False))
    return keep.ravel()[_argsort(groups.ravel())[:count]]


def compiled_nms(
    boxes: Float[Array, "n 5"] | Float[Array, "n 4 2"],
    scores: Float[Array, " n"],
    labels: Int[Array, " n"],
    valid: Bool[Array, " n"],
    threshold: Array,
) -> Bool[Array, " n"]:
    """The mask of `nms`, in memory that is linear in the number of boxes."""
    boxes, scores = jax.lax.stop_gradient((boxes, scores))
    scores = jnp.nan_to_num(scores, nan=jnp.finfo(scores.dtype).min)
    numbers = jnp.stack(frames(boxes)) if boxes.ndim == 2 else boxes.reshape(-1, 8).T
    given = _Shapes(numbers, labels), scores, valid, threshold
    if len(boxes) <= _MOST_WITHOUT_GROUPS:
        return _among_all(*given)
    return _among_neighbours(*given, cores(boxes, threshold))
