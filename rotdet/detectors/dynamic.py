"""Dynamic assignment: each object takes the cells that already predict it best.

The cost and the number of cells are RTMDet's (arXiv:2212.07784), on exact IoU. An object's
candidates are the cells inside it, where RTMDet's are those inside any object.
"""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from rotdet import geometry, losses
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted
from rotdet.geometry.dispatch import by_platform

_MOST_CELLS = 13  # For one object.
_CPU_BLOCK = 8  # Objects.
_ACCELERATOR_PAIRS = 3 << 20  # Of an object and a cell, in one block of at least 32 objects.


def _used_rows(present: Bool[Array, " objects"]) -> Int[Array, ""]:
    """How many rows come before the trailing padding."""
    return jnp.max(present * jnp.arange(1, len(present) + 1, dtype=jnp.int32), initial=0)


def _covers(boxes: Array, points: Array, least_side: Array) -> Bool[Array, "objects cells"]:
    cx, cy, w, h, theta = jnp.unstack(boxes[:, None], axis=-1)
    dx, dy, cos, sin = points[:, 0] - cx, points[:, 1] - cy, jnp.cos(theta), jnp.sin(theta)
    along = 2 * jnp.abs(dx * cos + dy * sin) <= jnp.maximum(w, least_side)
    return along & (2 * jnp.abs(dy * cos - dx * sin) <= jnp.maximum(h, least_side))


def assign_dynamically(predicted: Predicted, objects: Mapping[str, Array]) -> Int[Array, " cells"]:
    """Each cell's object, or BACKGROUND, or IGNORED, in one image.

    An object takes as many cells as its best IoUs add up to, and at least one. A cell that two
    want goes to the cheaper. Ties go to the earlier cell or object. Objects are visited a block at
    a time, which bounds the memory.
    """
    points, strides = predicted.anchors[:, :2], predicted.strides
    cells, count, most = len(points), len(objects["boxes"]), min(_MOST_CELLS, len(points))
    least_side = 1.5 * strides.min()  # A box this wide holds a cell's centre, however it is turned.
    as_background = losses.quality_focal(predicted.logits, 0.0).sum(axis=1)

    def visit(block: int, turn: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen, prices, excused = state
        rows = jnp.minimum(turn * block + jnp.arange(block), count - 1)
        boxes, labels, present, ignore = (
            objects[key][rows] for key in ("boxes", "labels", "present", "ignore")
        )
        inside = _covers(boxes, points, least_side) & present[:, None]
        iou = geometry.iou(boxes[:, None], predicted.boxes) * inside
        distance = jnp.hypot(points[:, 0] - boxes[:, :1], points[:, 1] - boxes[:, 1:2]) / strides
        # The class cost sums over classes: the object's own aims at the IoU, and the others at 0.
        own = predicted.logits.T[labels]
        cost = losses.quality_focal(own, iou) + (as_background - losses.quality_focal(own, 0.0))
        cost += 10 ** jnp.minimum(distance - 3, 6) - 3 * jnp.log(iou + 1e-7)
        gain, cheapest = jax.lax.top_k(jnp.where(inside & ~ignore[:, None], -cost, -jnp.inf), most)
        wanted = jnp.maximum(1, jnp.floor(jax.lax.top_k(iou, most)[0].sum(axis=1, keepdims=True)))
        return (
            chosen.at[rows].set(cheapest),
            prices.at[rows].set(jnp.where(jnp.arange(most) < wanted, -gain, jnp.inf)),
            excused | (inside & ignore[:, None]).any(axis=0),
        )

    def visit_all(block: int) -> tuple[Array, ...]:
        block = min(block, count)
        turns = -(-_used_rows(objects["present"]) // block)
        start = jnp.zeros((count, most), jnp.int32), jnp.full((count, most), jnp.inf)
        step = functools.partial(visit, block)
        return jax.lax.fori_loop(0, turns, step, (*start, jnp.zeros(cells, bool)))

    chosen, prices, excused = by_platform(
        visit_all, cpu=_CPU_BLOCK, accelerator=max(32, _ACCELERATOR_PAIRS // cells)
    )
    lowest = jnp.full(cells, jnp.inf).at[chosen].min(prices)
    wins = (prices == lowest[chosen]) & (prices < jnp.inf)
    owner = (
        jnp.full(cells, count).at[chosen].min(jnp.where(wins, jnp.arange(count)[:, None], count))
    )
    return jnp.where(owner < count, owner, jnp.where(excused, IGNORED, BACKGROUND))
