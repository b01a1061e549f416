"""Gives each anchor its object.

A rule of assignment is a function `rule(predicted, objects)` of one image. It returns, for each
anchor, the row of its object, or BACKGROUND, or IGNORED.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rotdet import geometry
from rotdet.arrays import computed_once
from rotdet.geometry.dispatch import by_platform
from rotdet.geometry.inscribed import around

BACKGROUND = -1
IGNORED = -2

_ACCELERATOR_BLOCK = 64  # Objects.
# An object grades each anchor with one of these or, if it is a match, with their IoU.
_CLEAR, _DOUBTFUL = -2.0, -1.0


class Predicted(NamedTuple):
    """What a head predicts for one image. No gradient flows through it."""

    anchors: Float[Array, "anchors 5"]
    boxes: Float[Array, "anchors 5"]  # Decoded.
    logits: Float[Array, "anchors classes"]
    strides: Float[Array, " anchors"]


def upright(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 5"]:
    """The horizontal box around each box."""
    return around(jnp.asarray(boxes), 0.0)


def _upright_intersection(a: Array, b: Array) -> Array:
    def shared(axis: int) -> Array:
        size_a, size_b = a[..., axis + 2], b[..., axis + 2]
        reach = (size_a + size_b) / 2 - jnp.abs(a[..., axis] - b[..., axis])
        return jnp.clip(reach, 0, jnp.minimum(size_a, size_b))

    return shared(0) * shared(1)


class _Progress(NamedTuple):
    waiting: Bool[Array, " objects"]  # Has yet to choose an anchor, or must choose again.
    choice: Int[Array, " objects"]
    owner: Int[Array, " anchors"]  # The earliest object that chose it.
    grade: Float[Array, " anchors"]  # The highest that any object gave it.
    graded_by: Int[Array, " anchors"]


def _argmax_on_cpu(values: Float[Array, " n"]) -> Int[Array, ""]:
    """A CPU finds maxima with vector instructions, but their places one number at a time."""
    padded = jnp.pad(computed_once(values), (0, -len(values) % 256), constant_values=-jnp.inf)
    runs = padded.reshape(-1, 256)
    run = runs.max(axis=1).argmax()
    return 256 * run + runs[run].argmax()


def assign(
    anchors: Float[Array, "anchors 5"],
    boxes: Float[Array, "objects 5"],
    present: Bool[Array, " objects"],
    ignore: Bool[Array, " objects"],
    *,
    horizontal: bool,
    positive: float = 0.5,
    negative: float = 0.4,
    forced: bool = True,
) -> Int[Array, " anchors"]:
    """Each anchor's object, or BACKGROUND, or IGNORED.

    If `forced`, every object also takes the best anchor that no earlier one has taken.
    Anchors on an `ignore` object are never background. Objects are visited a block at a time:
    memory does not depend on their number, and padding costs no time.
    """
    intersect = _upright_intersection if horizontal else geometry.intersection
    boxes, ignore = jnp.asarray(upright(boxes) if horizontal else boxes), jnp.asarray(ignore)
    if horizontal:  # A convention may have written some with a quarter turn.
        anchors = jnp.where(anchors[:, 4:] == 0, anchors, anchors[:, [0, 1, 3, 2, 4]])
    anchor_area = anchors[:, 2] * anchors[:, 3]
    nobody, nowhere = len(boxes), len(anchors)

    def grade_and_merit(rows: Array, owner: Array) -> tuple[Array, Array]:
        """What each anchor is to these objects: as a match, and as the one that they must have."""
        box, ignored = boxes[rows, None], ignore[rows, None]
        shared = intersect(anchors, box)
        iou = shared / jnp.maximum(anchor_area + box[..., 2] * box[..., 3] - shared, 1e-9)
        doubtful = (iou >= negative) | (ignored & (shared > anchor_area / 2))
        grade = jnp.where(~ignored & (iou >= positive), iou, jnp.where(doubtful, _DOUBTFUL, _CLEAR))
        # A small object has the same IoU with many anchors: the nearest is the best.
        distance = jnp.abs(anchors[:, 0] - box[..., 0]) + jnp.abs(anchors[:, 1] - box[..., 1])
        free = owner > rows[:, None]
        return grade, jnp.where(free, iou - 1e-6 * distance, -1e30)  # Finite, for `computed_once`.

    def visit(block: int, state: _Progress) -> _Progress:
        waits, rows = jax.lax.top_k(state.waiting.astype(float), min(block, len(boxes)))
        first = jnp.where(waits > 0, rows, nobody).min()
        rows = jnp.where(waits > 0, rows, first)  # Spare places repeat the first.
        grade, merit = grade_and_merit(rows, state.owner)
        if block == 1:
            graded_by, wanted = rows, _argmax_on_cpu(merit[0])[None]
        else:  # The barrier has XLA compute the overlaps again, rather than store them all.
            _, merit = grade_and_merit(jax.lax.optimization_barrier(rows), state.owner)
            graded_by, wanted = rows[grade.argmax(axis=0)], merit.argmax(axis=1)
        grade, wanted = grade.max(axis=0), jnp.where(state.owner[wanted] > rows, wanted, nowhere)
        # Of the objects that want one anchor the earliest gets it, and the others choose again.
        choice = state.choice.at[rows].set(wanted.astype(jnp.int32))
        owner = state.owner.at[wanted].min(jnp.where(ignore[rows], nobody, rows), mode="drop")
        lost = owner.at[choice].get(mode="fill", fill_value=nobody) < jnp.arange(len(boxes))
        return _Progress(
            waiting=state.waiting.at[rows].set(False) | lost,
            choice=choice,
            owner=owner,
            grade=jnp.maximum(grade, state.grade),
            graded_by=jnp.where(grade > state.grade, graded_by, state.graded_by),
        )

    def visit_all(block: int) -> _Progress:
        unowned = jnp.full(len(anchors), nobody, jnp.int32)
        undecided = jnp.full(len(boxes), nowhere, jnp.int32)
        start = _Progress(present, undecided, unowned, jnp.full(len(anchors), _CLEAR), unowned)
        return jax.lax.while_loop(lambda s: s.waiting.any(), functools.partial(visit, block), start)

    end = by_platform(visit_all, cpu=1, accelerator=_ACCELERATOR_BLOCK)
    grade = end.grade.at[jnp.where(ignore, end.choice, nowhere)].max(_DOUBTFUL, mode="drop")
    match = jnp.select([grade == _CLEAR, grade == _DOUBTFUL], [BACKGROUND, IGNORED], end.graded_by)
    return jnp.where(end.owner < nobody, end.owner, match) if forced else match


def assign_by_overlap(
    predicted: Predicted,
    objects: Mapping[str, Array],
    *,
    horizontal: bool,
    positive: float = 0.5,
    negative: float = 0.4,
    forced: bool = True,
) -> Int[Array, " anchors"]:
    """RetinaNet's rule: `assign` on the anchors, whatever they predict."""
    given = predicted.anchors, objects["boxes"], objects["present"], objects["ignore"]
    return assign(
        *given, horizontal=horizontal, positive=positive, negative=negative, forced=forced
    )
