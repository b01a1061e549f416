"""What one head of a detector predicts for its anchors, with the loss and the decoding."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rotdet import geometry, losses
from rotdet.detectors.assignment import IGNORED, Predicted
from rotdet.detectors.fronts import front_first, front_loss
from rotdet.detectors.regression import Regression

# "image" (batch, height, width, 3), a "seed" for each, and padded to a fixed number of objects:
# the arrays of `Objects`, their "boxes", and which are "present".
Batch = Mapping[str, Array]
Rule = Callable[[Predicted, Batch], Int[Array, " anchors"]]  # Assigns the anchors of one image.
_FRONT_WEIGHT = 0.5


class Candidates(NamedTuple):
    """Detections padded to a fixed number, best first."""

    shapes: Float[Array, "batch n 5"] | Float[Array, "batch n 4 2"]
    scores: Float[Array, "batch n"]
    labels: Int[Array, "batch n"]
    kept: Bool[Array, "batch n"]


@dataclasses.dataclass(frozen=True)
class HeadOutput:
    logits: Float[Array, "batch anchors classes"]
    outputs: Float[Array, "batch anchors size"]
    anchors: Float[Array, "batch anchors 5"]
    regression: Regression
    rule: Rule
    strides: Float[Array, " anchors"] | None = None  # Those of a head on the pyramid's cells.
    # Codes for which side of each box is its front, if the head learns that.
    fronts: Float[Array, "batch anchors 4"] | None = dataclasses.field(default=None, kw_only=True)

    # These have a row for each image.
    batched: ClassVar[tuple[str, ...]] = ("logits", "outputs", "anchors", "fronts")

    def at(self, rows: Int[Array, "batch n"]) -> "HeadOutput":
        """The output for only these anchors."""
        parts = self.logits, self.outputs, self.anchors, self.fronts
        logits, outputs, anchors, fronts = jax.tree.map(lambda x: take_rows(x, rows), parts)
        return HeadOutput(logits, outputs, anchors, self.regression, self.rule, fronts=fronts)

    def boxes(self, with_gradient: bool = False) -> Float[Array, "batch anchors 5"]:
        """What each anchor predicts."""
        given = self.outputs, self.anchors
        shapes = self.regression.decode(*(given if with_gradient else jax.lax.stop_gradient(given)))
        return geometry.from_points(shapes) if self.regression.quads else shapes

    def match(self, batch: Batch) -> Int[Array, "batch anchors"]:
        """Each anchor's object, or BACKGROUND, or IGNORED."""

        def one(anchors: Array, boxes: Array, logits: Array, objects: Batch) -> Array:
            strides = jnp.ones(len(anchors)) if self.strides is None else self.strides
            return self.rule(Predicted(anchors, boxes, logits, strides), objects)

        anchors, logits = jax.lax.stop_gradient((self.anchors, self.logits))
        return jax.vmap(one)(anchors, self.boxes(), logits, batch)

    def box_losses(self, batch: Batch, match: Array) -> Float[Array, "batch anchors"]:
        """The weighted box loss of each anchor; 0 unless it has an object."""
        quads = self.regression.quads
        targets = take_rows(batch["corners" if quads else "boxes"], jnp.maximum(match, 0))
        # Other anchors get a harmless pair first: masking afterwards would leave NaN gradients.
        fixed, positive = jax.lax.stop_gradient(self.anchors), match >= 0
        stand_in = geometry.to_corners(fixed) if quads else fixed
        targets = jnp.where(jnp.expand_dims(positive, range(2, targets.ndim)), targets, stand_in)
        outputs = jnp.where(positive[..., None], self.outputs, 0)
        anchors = jnp.where(positive[..., None], self.anchors, fixed)
        values = self.regression.loss(outputs, anchors, targets)
        return jnp.where(positive, self.regression.weight * values, 0)

    def class_loss(self, batch: Batch, match: Array) -> tuple[Array, Array]:
        """The class loss summed over anchors, and the count that both losses are divided by."""
        labels = jnp.where(match >= 0, take_rows(batch["labels"], jnp.maximum(match, 0)), -1)
        focal = losses.focal(self.logits, jax.nn.one_hot(labels, self.logits.shape[-1]))
        return jnp.sum(focal * (match != IGNORED)[..., None]), jnp.sum(match >= 0)

    def loss_sums(self, batch: Batch) -> dict[str, Array]:
        match = self.match(batch)
        classes, count = self.class_loss(batch, match)
        if self.fronts is not None:  # The choice of a side counts as one more classification.
            classes += front_losses(self.fronts, batch, match).sum()
        return {"class": classes, "box": self.box_losses(batch, match).sum(), "count": count}

    def loss_sums_by_image(self, batch: Batch) -> dict[str, Float[Array, " batch"]]:
        def one(own: Mapping[str, Any], objects: Batch) -> dict[str, Array]:
            return dataclasses.replace(self, **own).loss_sums(objects)

        own = {name: getattr(self, name) for name in self.batched}
        return jax.vmap(one)(*jax.tree.map(lambda x: x[:, None], (own, batch)))

    def scores(self) -> Float[Array, "batch anchors classes"]:
        return jax.nn.sigmoid(self.logits)

    def shapes(self, rows: Int[Array, "batch *n"], labels: Int[Array, "batch *n"]) -> Array:
        """What the anchors at `rows` predict for objects of these classes."""
        found = self.regression.decode(take_rows(self.outputs, rows), take_rows(self.anchors, rows))
        return found if self.fronts is None else front_first(take_rows(self.fronts, rows), found)

    def detect(self, limit: int, min_score: Array | float, nms_iou: float) -> Candidates:
        """The `limit` best pairs of anchor and class, decoded, with the mask that NMS keeps."""
        count, slots, classes = (scores := self.scores()).shape
        scores, best = jax.lax.top_k(scores.reshape(count, -1), min(limit, slots * classes))
        rows, labels = best // classes, best % classes
        shapes = self.shapes(rows, labels)
        suppress = jax.vmap(geometry.nms, in_axes=(0, 0, None, 0, 0))
        kept = suppress(shapes, scores, nms_iou, labels, (scores >= min_score) & (scores > 0))
        return Candidates(shapes, scores, labels, kept)


def front_losses(codes: Any, batch: Batch, match: Array) -> Float[Array, "batch anchors"]:
    """0 unless an anchor has an object with a front."""
    targets = geometry.facing(batch["boxes"], geometry.headings(batch["corners"]))
    rows = jnp.maximum(match, 0)
    counted = (match >= 0) & take_rows(batch["has_front"], rows)
    return _FRONT_WEIGHT * counted * front_loss(codes, take_rows(targets, rows))


def take_rows(values: Array, indices: Array) -> Array:
    """Each image's rows of `values` at that image's `indices`."""
    return jax.vmap(lambda rows, index: rows[index])(values, indices)
