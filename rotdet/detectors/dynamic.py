"""Dynamic assignment: each object takes the cells that already predict it best.

The cost and the number of cells are RTMDet's (arXiv:2212.07784), on exact IoU. An object's
candidates are the cells inside it or, as published, those inside any object.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from rotdet import geometry, losses
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted
from rotdet.detectors.object_blocks import fold_objects

_MOST_CELLS = 13  # For one object.
_MARGIN = 0.01  # Pixels. As published, a cell on an object's edge is not inside it.


def _covers(boxes: Array, points: Array, least_side: Array) -> Bool[Array, "objects cells"]:
    cx, cy, w, h, theta = jnp.unstack(boxes[:, None], axis=-1)
    dx, dy, cos, sin = points[:, 0] - cx, points[:, 1] - cy, jnp.cos(theta), jnp.sin(theta)
    along = 2 * jnp.abs(dx * cos + dy * sin) <= jnp.maximum(w, least_side)
    return along & (2 * jnp.abs(dy * cos - dx * sin) <= jnp.maximum(h, least_side))


def _inside_any(objects: Mapping[str, Array], points: Array) -> Bool[Array, " cells"]:
    boxes = jnp.asarray(objects["boxes"]).at[:, 2:4].add(-2 * _MARGIN)
    counted = objects["present"] & ~objects["ignore"]
    return (_covers(boxes, points, jnp.array(-1.0)) & counted[:, None]).any(axis=0)


def assign_dynamically(
    predicted: Predicted, objects: Mapping[str, Array], as_published: bool = False
) -> Int[Array, " cells"]:
    """Each cell's object, or BACKGROUND, or IGNORED, in one image.

    An object takes as many cells as its best IoUs add up to, and at least one. A cell that two
    want goes to the cheaper or, `as_published`, to the cheapest of all. Ties go to the earlier cell
    or object. Objects are visited a block at a time, which bounds the memory.
    """
    points, strides = predicted.anchors[:, :2], predicted.strides
    cells, count, most = len(points), len(objects["boxes"]), min(_MOST_CELLS, len(points))
    least_side = 1.5 * strides.min()  # A box this wide holds a cell's centre, however it is turned.
    as_background = losses.quality_focal(predicted.logits, 0.0).sum(axis=1)
    shared = _inside_any(objects, points) if as_published else None
    farthest = 30 if as_published else 6  # The exponent at which the cost of distance stops.

    def visit(rows: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen, prices, excused, least_cost, cheapest_object = state
        boxes, labels, present, ignore = (
            objects[key][rows] for key in ("boxes", "labels", "present", "ignore")
        )
        inside = _covers(boxes, points, least_side) & present[:, None]
        candidates = inside if shared is None else shared & present[:, None]
        iou = geometry.iou(boxes[:, None], predicted.boxes) * candidates
        distance = jnp.hypot(points[:, 0] - boxes[:, :1], points[:, 1] - boxes[:, 1:2]) / strides
        # The class cost sums over classes: the object's own aims at the IoU, and the others at 0.
        own = predicted.logits.T[labels]
        cost = losses.quality_focal(own, iou) + (as_background - losses.quality_focal(own, 0.0))
        cost += 10 ** jnp.minimum(distance - 3, farthest) - 3 * jnp.log(iou + 1e-7)
        cost = jnp.where(candidates & ~ignore[:, None], cost, jnp.inf)
        gain, cheapest = jax.lax.top_k(-cost, most)
        if as_published:
            better = cost.min(axis=0) < least_cost
            cheapest_object = jnp.where(better, rows[cost.argmin(axis=0)], cheapest_object)
            least_cost = jnp.minimum(least_cost, cost.min(axis=0))
        wanted = jnp.maximum(1, jnp.floor(jax.lax.top_k(iou, most)[0].sum(axis=1, keepdims=True)))
        return (
            chosen.at[rows].set(cheapest),
            prices.at[rows].set(jnp.where(jnp.arange(most) < wanted, -gain, jnp.inf)),
            excused | (inside & ignore[:, None]).any(axis=0),
            least_cost,
            cheapest_object,
        )

    of_objects = jnp.zeros((count, most), jnp.int32), jnp.full((count, most), jnp.inf)
    of_cells = jnp.zeros(cells, bool), jnp.full(cells, jnp.inf), jnp.zeros(cells, jnp.int32)
    start: tuple[Array, ...] = (*of_objects, *of_cells)
    chosen, prices, excused, _, cheapest_object = fold_objects(
        visit, start, objects["present"], cells
    )
    lowest = jnp.full(cells, jnp.inf).at[chosen].min(prices)
    wins = (prices == lowest[chosen]) & (prices < jnp.inf)
    owner = (
        jnp.full(cells, count).at[chosen].min(jnp.where(wins, jnp.arange(count)[:, None], count))
    )
    if as_published:
        takers = jnp.zeros(cells, jnp.int32).at[chosen].add(prices < jnp.inf)
        owner = jnp.where(takers > 1, cheapest_object, owner)
    return jnp.where(owner < count, owner, jnp.where(excused, IGNORED, BACKGROUND))
