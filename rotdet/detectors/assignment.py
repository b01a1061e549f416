"""Gives each anchor its object.

A rule of assignment is a function `rule(predicted, objects)` of one image. It returns, for each
anchor, the row of its object, or BACKGROUND, or IGNORED.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rotdet import geometry

BACKGROUND = -1
IGNORED = -2


class Predicted(NamedTuple):
    """What a stage predicts for one image. No gradient flows through it."""

    anchors: Float[Array, "anchors 5"]
    boxes: Float[Array, "anchors 5"]  # Decoded.
    logits: Float[Array, "anchors classes"]
    strides: Float[Array, " anchors"]


def upright(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 5"]:
    """The horizontal box around each box."""
    cx, cy, w, h, theta = jnp.unstack(boxes, axis=-1)
    cos, sin = jnp.abs(jnp.cos(theta)), jnp.abs(jnp.sin(theta))
    return jnp.stack([cx, cy, w * cos + h * sin, w * sin + h * cos, 0 * theta], axis=-1)


def _upright_intersection(a: Array, b: Array) -> Array:
    def shared(axis: int) -> Array:
        size_a, size_b = a[..., axis + 2], b[..., axis + 2]
        reach = (size_a + size_b) / 2 - jnp.abs(a[..., axis] - b[..., axis])
        return jnp.clip(reach, 0, jnp.minimum(size_a, size_b))

    return shared(0) * shared(1)


def used_rows(present: Bool[Array, " objects"]) -> Int[Array, ""]:
    """How many rows come before the trailing padding."""
    return jnp.max(present * jnp.arange(1, len(present) + 1, dtype=jnp.int32), initial=0)


def assign(
    anchors: Float[Array, "anchors 5"],
    boxes: Float[Array, "objects 5"],
    present: Bool[Array, " objects"],
    ignore: Bool[Array, " objects"],
    *,
    horizontal: bool,
    positive: float = 0.5,
    negative: float = 0.4,
) -> Int[Array, " anchors"]:
    """Each anchor's object, or BACKGROUND, or IGNORED.

    Every object also takes the best anchor that no other has taken, so none goes without one.
    Anchors on an `ignore` object are never background. Objects are visited one at a time: memory
    does not depend on their number, and trailing padding costs no time.
    """
    intersect = _upright_intersection if horizontal else geometry.intersection
    boxes = upright(boxes) if horizontal else boxes
    anchor_area = anchors[:, 2] * anchors[:, 3]
    slots = jnp.arange(len(anchors))

    def visit(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        best_iou, best_object, owner, excused = state
        box, counts = boxes[index], present[index] & ~ignore[index]
        shared = intersect(anchors, box)
        iou = shared / jnp.maximum(anchor_area + box[2] * box[3] - shared, 1e-9)
        # A small object has the same IoU with many anchors: the nearest is the best.
        distance = jnp.abs(anchors[:, 0] - box[0]) + jnp.abs(anchors[:, 1] - box[1])
        merit = jnp.where(owner < 0, iou - 1e-6 * distance, -jnp.inf)
        choice = jax.lax.top_k(merit, 1)[1][0]
        owner = jnp.where(counts & (slots == choice) & (owner < 0), index, owner)
        better = counts & (iou > best_iou)
        on_it = (iou >= negative) | (shared > anchor_area / 2) | (slots == choice)
        excused |= present[index] & ignore[index] & on_it
        return (
            jnp.where(better, iou, best_iou),
            jnp.where(better, index, best_object),
            owner,
            excused,
        )

    nobody = jnp.full(len(anchors), -1, jnp.int32)
    start = (jnp.zeros(len(anchors)), nobody, nobody, jnp.zeros(len(anchors), bool))
    best_iou, best_object, owner, excused = jax.lax.fori_loop(0, used_rows(present), visit, start)
    unmatched = jnp.where(excused | (best_iou >= negative), IGNORED, BACKGROUND)
    return jnp.where(owner >= 0, owner, jnp.where(best_iou >= positive, best_object, unmatched))


def assign_by_overlap(
    predicted: Predicted,
    objects: Mapping[str, Array],
    *,
    horizontal: bool,
    positive: float = 0.5,
    negative: float = 0.4,
) -> Int[Array, " anchors"]:
    """RetinaNet's rule: `assign` on the anchors, whatever they predict."""
    given = predicted.anchors, objects["boxes"], objects["present"], objects["ignore"]
    return assign(*given, horizontal=horizontal, positive=positive, negative=negative)
