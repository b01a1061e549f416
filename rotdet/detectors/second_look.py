"""A second look at the best boxes, through features sampled on a grid that turns with each.

The grid shows every object level and at one size, so little training teaches where its ends and
sides lie, and whether it is one object or two.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rotdet import geometry
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted
from rotdet.detectors.box_codes import moved
from rotdet.detectors.fronts import CODE_SIZE, turned
from rotdet.detectors.head_output import Batch, HeadOutput, take_rows
from rotdet.detectors.quality import QualityOutput, mean_box, votes
from rotdet.detectors.regression import Regression
from rotdet.models.heads import Readout
from rotdet.models.layers import Conv, activated
from rotdet.models.sampling import bilinear

_SQUARE = 32  # There is one look for each square of so many pixels, and `_VOTERS` more.
_VOTERS = 9  # Each box is averaged with those nearest to it.
_MOST = 2048  # Looks at one image, as finding the nearest takes the square of their number.
_ALONG, _ACROSS = (line.ravel() for line in np.meshgrid(np.r_[-0.5:0.5:9j], np.r_[-0.5:0.5:5j]))
_LENGTHS, _WIDTHS, _MARGIN = 1.25, 1.6, 4  # The grid spans so many of the box's, and pixels more.
_MATCH, _NEAR = 0.35, 0.1  # The IoU from which a box learns an object, or is excused by one.
# In training, the noise on the scores that choose the boxes, and on the boxes' five corrections.
_SCORE_NOISE, _BOX_NOISE = 0.5, (0.04, 0.08, 0.08, 0.09, 0.06)
_UNSEEN = -1e4  # A logit whose score is 0.


def in_image(along: Array, across: Array, boxes: Array) -> list[Array]:
    """The x and y of points that lie so many pixels from each box's centre, in its own frame."""
    cx, cy, _, _, theta = jnp.unstack(boxes, axis=-1)
    return moved(cx, cy, along, across, theta)


def corrected(changes: Float[Array, "*batch 5"], boxes: Float[Array, "*batch 5"]) -> Array:
    """Boxes moved along and across themselves, resized and turned. Thin ones turn less."""
    along, across, longer, wider, turn = jnp.unstack(changes, axis=-1)
    _, _, w, h, theta = jnp.unstack(boxes, axis=-1)
    sides = w * jnp.exp(jnp.clip(longer, -2, 2)), h * jnp.exp(jnp.clip(wider, -2, 2))
    centre = in_image(along * w, across * h, boxes)
    return jnp.stack([*centre, *sides, theta + 2 * turn * h / w], axis=-1)


def grid_on(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch points 2"]:
    _, _, w, h, _ = jnp.unstack(boxes := boxes[..., None, :], axis=-1)
    u, v = _ALONG * (_LENGTHS * w + _MARGIN), _ACROSS * (_WIDTHS * h + _MARGIN)
    return jnp.stack(in_image(u, v, boxes), axis=-1)


def assign_to_nearest(predicted: Predicted, objects: Batch) -> Int[Array, " anchors"]:
    """Each box learns the object that it overlaps most."""
    iou = geometry.iou(predicted.anchors[:, None], objects["boxes"]) * objects["present"]
    best, overlap = iou.argmax(axis=1), iou.max(axis=1)
    excused = objects["ignore"][best] & (overlap > _NEAR)
    return jnp.where(excused, IGNORED, jnp.where(overlap > _MATCH, best, BACKGROUND))


def _correcting(regression: Regression) -> Regression:
    """The run's loss, for a head whose outputs are those of `corrected`."""
    return dataclasses.replace(
        regression,
        outputs=("along", "across", "ln w", "ln h", "theta"),
        decode=corrected,
        loss=lambda changes, boxes, target: regression.between(corrected(changes, boxes), target),
    )


def long_side_first(boxes: Array) -> Array:
    # Corrections are shares of a box's sides, so those must not vanish.
    return geometry.to_le90(jnp.maximum(boxes, jnp.array([-jnp.inf, -jnp.inf, 2, 2, -jnp.inf])))


def count_looks(height: int, width: int, cells: int) -> int:
    squares = -(-height // _SQUARE) * -(-width // _SQUARE)
    return jax.core.min_dim(min(squares + _VOTERS, cells), _MOST)


def _noise(seed: Array, cells: int, count: int) -> tuple[Array, Array]:
    """From an image's own seed, so that it is the same however a batch is shared out."""
    draws = jax.random.normal(jax.random.key(seed), (cells + 5 * count,))
    return _SCORE_NOISE * draws[:cells], jnp.array(_BOX_NOISE) * draws[cells:].reshape(count, 5)


def _voted_by_nearest(
    boxes: Float[Array, "batch n 5"], logits: Float[Array, "batch n"], fronts: Array | None
) -> tuple[Array, Array | None]:
    cx, cy, count = boxes[..., 0], boxes[..., 1], boxes.shape[1]
    gaps = jnp.abs(cx[..., None] - cx[:, None]) + jnp.abs(cy[..., None] - cy[:, None])
    itself = jnp.arange(count)[:, None] == jnp.arange(count)
    voters = jax.lax.top_k(itself - gaps, min(_VOTERS, count))[1]
    boxes = take_rows(boxes, voters)
    weights = votes(boxes, take_rows(logits, voters))
    if fronts is not None:
        shares = weights / weights.sum(axis=-1, keepdims=True)
        fronts = (shares[..., None] * take_rows(fronts, voters)).sum(axis=-2)
    return mean_box(boxes, weights), fronts


class SecondLook(nn.Module):
    """Corrects the boxes, the scores and any fronts of the best cells of a first head."""

    width: int
    classes: int
    stride: int  # That of the map that is sampled.

    @nn.compact
    def __call__(
        self,
        first: HeadOutput,
        cells: Float[Array, "batch cells channels"],
        features: Float[Array, "batch rows columns channels"],
        targets: Batch | None,
    ) -> QualityOutput:
        """In training, only the boxes looked at. In prediction, the other cells' follow them."""
        logits = jax.lax.stop_gradient(first.logits)
        merit, (_, rows, columns, _) = logits.max(axis=-1), features.shape
        count = count_looks(rows * self.stride, columns * self.stride, merit.shape[1])
        if targets is not None:
            on_merit, on_boxes = jax.vmap(_noise, (0, None, None))(
                targets["seed"], merit.shape[1], count
            )
            merit += on_merit
        merits, chosen = jax.lax.top_k(merit, count)
        boxes = long_side_first(first.at(chosen).boxes())
        if targets is not None:
            boxes = long_side_first(corrected(on_boxes, boxes))
        gains, changes, hidden = self._judge(boxes, take_rows(cells, chosen), features)
        fronts = None
        if first.fronts is not None:
            # On the grid, a front is at one end or the other however the object is turned.
            fronts = turned(Readout(CODE_SIZE, name="front")(hidden), boxes[..., 4])
            fronts += take_rows(jax.lax.stop_gradient(first.fronts), chosen)
        rescored, how = take_rows(logits, chosen) + gains, _correcting(first.regression)
        if targets is None:
            # In a crowd, objects that got no second look keep their first.
            others = jnp.where((merit > merits[:, -1:])[..., None], _UNSEEN, logits)
            boxes = corrected(changes, boxes)
            boxes, fronts = _voted_by_nearest(boxes, rescored.max(axis=-1), fronts)
            fronts = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), fronts, first.fronts)
            boxes = jnp.concatenate([boxes, first.boxes()], axis=1)
            rescored = jnp.concatenate([rescored, others], axis=1)
            changes, how = boxes, dataclasses.replace(how, decode=lambda boxes, _: boxes)
        return QualityOutput(rescored, changes, boxes, how, assign_to_nearest, fronts=fronts)

    @nn.nowrap
    def _judge(self, boxes: Array, cells: Array, features: Array) -> tuple[Array, Array, Array]:
        """What to add to each box's logits, its corrections, and the last hidden layer."""
        narrow = Conv(-(-self.width // 8), 1, name="narrow")(features)
        seen = jax.vmap(bilinear)(narrow, grid_on(boxes) / self.stride)
        _, _, w, h, theta = jnp.unstack(boxes, axis=-1)
        # The features themselves do not turn, so the layers are told how the grid lies.
        pose = [jnp.log(w / 32), jnp.log(h / 16), jnp.log(w / h)]
        pose += [wave(turns * theta) for turns in (1, 2) for wave in (jnp.cos, jnp.sin)]
        own = jnp.concatenate([cells, jnp.stack(pose, axis=-1).astype(cells.dtype)], axis=-1)
        # Dense layers, as 1x1 convolutions.
        x = Conv(self.width, 1, name="grid")(seen.reshape(*boxes.shape[:2], 1, -1))
        x = activated(x + Conv(self.width, 1, name="cell")(own[:, :, None]), "norm0")
        x = activated(Conv(self.width, 1, name="hidden")(x), "norm1")
        zeros = nn.initializers.zeros
        y = Conv(self.classes + 5, 1, kernel_init=zeros, name="output")(x)
        y = y[:, :, 0].astype(jnp.float32)
        return y[..., : self.classes], 0.1 * y[..., self.classes :], x
