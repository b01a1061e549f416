"""Heads whose scores rank boxes by quality."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rotdet import geometry, losses
from rotdet.detectors.assignment import IGNORED
from rotdet.detectors.head_output import Batch, HeadOutput, take_rows

_AGREEMENT = 0.6  # The IoU from which another box is taken to see the same object.
_CLASS_WEIGHT = 5.5  # Lets each box loss keep the weight that it has beside the focal loss.


def mean_box(boxes: Float[Array, "*batch n 5"], weights: Float[Array, "*batch n"]) -> Array:
    """The weighted mean of similar boxes, each first written with the angle nearest the first's."""
    cx, cy, w, h, theta = jnp.unstack(boxes, axis=-1)
    quarters = jnp.floor((theta - theta[..., :1]) / (math.pi / 2) + 0.5)
    swap = quarters != 2 * jnp.floor(quarters / 2)
    aligned = cx, cy, jnp.where(swap, h, w), jnp.where(swap, w, h), theta - quarters * math.pi / 2
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return jnp.stack([(shares * values).sum(axis=-1) for values in aligned], axis=-1)


def votes(boxes: Float[Array, "*batch n 5"], logits: Float[Array, "*batch n"]) -> Array:
    """The weights of the first box and of those that agree with it. The best count most."""
    agree = geometry.iou(boxes[..., :1, :], boxes) > _AGREEMENT
    is_first = jnp.arange(logits.shape[-1]) == 0
    return jax.nn.sigmoid(logits) ** 4 * agree + 1e-20 * is_first


class QualityOutput(HeadOutput):
    """Its scores are trained towards the IoU of their boxes."""

    def class_loss(self, batch: Batch, match: Array) -> tuple[Array, Array]:
        rows = jnp.maximum(match, 0)
        quality = geometry.iou(take_rows(batch["boxes"], rows), self.boxes()) * (match >= 0)
        wanted = jax.nn.one_hot(take_rows(batch["labels"], rows), self.logits.shape[-1])
        values = losses.quality_focal(self.logits, wanted * quality[..., None])
        return _CLASS_WEIGHT * jnp.sum(values * (match != IGNORED)[..., None]), jnp.sum(match >= 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VotingOutput(QualityOutput):
    """Neighbouring cells vote on each box."""

    neighbours: Int[Array, "anchors 9"]  # Each anchor itself, then those of the cells around it.

    def shapes(self, rows: Int[Array, "batch n"], labels: Int[Array, "batch n"]) -> Array:
        """Each box is the mean of its own cell's and of those around it that agree with it."""
        if self.regression.quads:
            return super().shapes(rows, labels)
        voters = self.neighbours[rows]
        boxes = super().shapes(voters, labels)
        logits = self.logits.reshape(rows.shape[0], -1)
        logits = take_rows(logits, voters * self.logits.shape[-1] + labels[..., None])
        return mean_box(boxes, votes(boxes, logits))
