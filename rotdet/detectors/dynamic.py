"""Dynamic assignment: each object takes the cells that already predict it best.

The rule is RTMDet's (arXiv:2212.07784), on exact IoU.
"""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rotdet import geometry, losses
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted, used_rows
from rotdet.detectors.stage import Batch, Stage, take_rows

_MOST_CELLS = 13  # For one object.
_OBJECTS_AT_ONCE = 8
_AGREEMENT = 0.6  # The IoU from which a neighbouring cell is taken to see the same object.
_CLASS_WEIGHT = 5.5  # Lets each box loss keep the weight that it has beside the focal loss.


def _covers(boxes: Array, points: Array, least_side: Array) -> Bool[Array, "objects cells"]:
    cx, cy, w, h, theta = jnp.unstack(boxes[:, None], axis=-1)
    dx, dy, cos, sin = points[:, 0] - cx, points[:, 1] - cy, jnp.cos(theta), jnp.sin(theta)
    along = 2 * jnp.abs(dx * cos + dy * sin) <= jnp.maximum(w, least_side)
    return along & (2 * jnp.abs(dy * cos - dx * sin) <= jnp.maximum(h, least_side))


def assign_dynamically(predicted: Predicted, objects: Mapping[str, Array]) -> Int[Array, " cells"]:
    """Each cell's object, or BACKGROUND, or IGNORED, in one image.

    An object takes as many cells as its best IoUs add up to, and at least one. A cell that two
    want goes to the cheaper. Objects are visited a few at a time, which bounds the memory.
    """
    points, logits, strides = predicted.anchors[:, :2], predicted.logits, predicted.strides
    block = min(_OBJECTS_AT_ONCE, len(objects["boxes"]))
    most = min(_MOST_CELLS, len(points))
    least_side = 1.5 * strides.min()  # A box this wide holds a cell's centre, however it is turned.

    def visit(number: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        best_cost, owner, excused = state
        rows = jnp.minimum(number * block + jnp.arange(block), len(objects["boxes"]) - 1)
        boxes, labels, present, ignore = (
            objects[key][rows] for key in ("boxes", "labels", "present", "ignore")
        )
        inside = _covers(boxes, points, least_side) & present[:, None]
        iou = geometry.iou(boxes[:, None], predicted.boxes) * inside
        own = logits.T[labels]
        distance = jnp.hypot(points[:, 0] - boxes[:, :1], points[:, 1] - boxes[:, 1:2]) / strides
        cost = losses.quality_focal(own, iou) - losses.quality_focal(own, 0.0)
        cost += 10 ** jnp.minimum(distance - 3, 6) - 3 * jnp.log(iou + 1e-7)
        cost = jnp.where(inside & ~ignore[:, None], cost, jnp.inf)
        wanted = jnp.maximum(1, jax.lax.top_k(iou, most)[0].sum(axis=1).astype(jnp.int32))
        dearest = -jnp.take_along_axis(jax.lax.top_k(-cost, most)[0], wanted[:, None] - 1, axis=1)
        cost = jnp.where(cost <= dearest, cost, jnp.inf)
        cheapest = cost.min(axis=0)
        winner = jnp.where(cost == cheapest, rows[:, None], -1).max(axis=0)
        return (
            jnp.minimum(cheapest, best_cost),
            jnp.where(cheapest < best_cost, winner, owner),
            excused | (inside & ignore[:, None]).any(axis=0),
        )

    cells = len(points)
    start = jnp.full(cells, jnp.inf), jnp.full(cells, BACKGROUND), jnp.zeros(cells, bool)
    blocks = -(-used_rows(objects["present"]) // block)
    _, owner, excused = jax.lax.fori_loop(0, blocks, visit, start)
    return jnp.where(excused & (owner < 0), IGNORED, owner)


def _mean_box(boxes: Float[Array, "*batch n 5"], weights: Float[Array, "*batch n"]) -> Array:
    """The weighted mean of similar boxes, each first written with the angle nearest the first's."""
    cx, cy, w, h, theta = jnp.unstack(boxes, axis=-1)
    quarters = jnp.floor((theta - theta[..., :1]) / (math.pi / 2) + 0.5)
    swap = quarters != 2 * jnp.floor(quarters / 2)
    aligned = cx, cy, jnp.where(swap, h, w), jnp.where(swap, w, h), theta - quarters * math.pi / 2
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return jnp.stack([(shares * values).sum(axis=-1) for values in aligned], axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DynamicStage(Stage):
    """Its scores are trained towards the IoU of their boxes, so they rank boxes by quality."""

    strides: Float[Array, " anchors"]
    neighbours: Int[Array, "anchors 9"]  # Each anchor itself, then those of the cells around it.

    def shapes(self, rows: Int[Array, "batch n"], labels: Int[Array, "batch n"]) -> Array:
        """Each box is the mean of its own cell's and of those around it that agree with it."""
        if self.regression.quads:
            return super().shapes(rows, labels)
        voters = self.neighbours[rows]
        boxes = super().shapes(voters, labels)
        logits = self.logits.reshape(len(rows), -1)
        logits = take_rows(logits, voters * self.logits.shape[-1] + labels[..., None])
        agree = geometry.iou(boxes[..., :1, :], boxes) > _AGREEMENT
        return _mean_box(boxes, jax.nn.sigmoid(logits) ** 4 * agree + 1e-20 * (jnp.arange(9) == 0))

    def _boxes(self) -> Float[Array, "batch anchors 5"]:
        shapes = self.regression.decode(jax.lax.stop_gradient(self.outputs), self.anchors)
        return geometry.from_points(shapes) if self.regression.quads else shapes

    def match(self, batch: Batch) -> Int[Array, "batch anchors"]:
        objects = {key: batch[key] for key in ("boxes", "labels", "present", "ignore")}
        logits = jax.lax.stop_gradient(self.logits)
        predicted = Predicted(self.anchors[0], self._boxes(), logits, self.strides)
        return jax.vmap(assign_dynamically, (Predicted(None, 0, 0, None), 0))(predicted, objects)

    def class_loss(self, batch: Batch, match: Array) -> tuple[Array, Array]:
        rows = jnp.maximum(match, 0)
        quality = geometry.iou(take_rows(batch["boxes"], rows), self._boxes()) * (match >= 0)
        wanted = jax.nn.one_hot(take_rows(batch["labels"], rows), self.logits.shape[-1])
        values = losses.quality_focal(self.logits, wanted * quality[..., None])
        return _CLASS_WEIGHT * jnp.sum(values * (match != IGNORED)[..., None]), jnp.sum(match >= 0)
