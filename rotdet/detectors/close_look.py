"""A look at the very pixels of each box, turned level, to tell its front from its back.

A backbone's features do not turn with an object, so it must learn the top of a letter anew at
every angle, which takes very long. Level patches let a few small layers learn it once.
"""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rotdet.detectors.assignment import BACKGROUND
from rotdet.detectors.fronts import CODE_SIZE, turned
from rotdet.detectors.head_output import Batch, HeadOutput, front_losses, take_rows
from rotdet.detectors.network import Images
from rotdet.detectors.second_look import corrected, count_looks, in_image, long_side_first
from rotdet.models.heads import Readout
from rotdet.models.layers import Conv, activated
from rotdet.models.sampling import bilinear

_ROWS, _COLUMNS = 24, 56
_ALONG, _ACROSS = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (_COLUMNS, _ROWS)))
# A patch spans so many of its box's lengths and widths. Of a long box it shows only the middle,
# as squeezing would blur its letters.
_LENGTHS, _WIDTHS, _LONGEST = 1.1, 1.3, 3.6
_LAYERS = (24, 5, 2), (48, 3, 2), (48, 3, 1), (64, 3, 2)  # Channels, window and stride.
_FLAT = 4.0  # Grey levels. A patch with less contrast is not stretched.
_LOOKS_PER_PATCH = 8  # An object gets about so many second looks, and needs one patch.
_FEWEST_TAUGHT, _FEWEST_READ = 1, 9  # Patches for each image, beside those for its area.
_BOX_NOISE = (0.06, 0.1, 0.1, 0.13, 0.07)  # In training, on the five corrections of a label.


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LabelsOutput(HeadOutput):
    """Its anchors are shaken labels, and only their fronts are learned."""

    assigned: Int[Array, "batch anchors"]

    batched = (*HeadOutput.batched, "assigned")

    def loss_sums(self, batch: Batch) -> dict[str, Array]:
        loss = front_losses(self.fronts, batch, self.assigned).sum()
        return {"class": loss, "box": jnp.zeros(()), "count": jnp.sum(self.assigned >= 0)}


def _half_turned(boxes: Float[Array, "*batch 5"], times: Array | int = 1) -> Array:
    return boxes + jnp.asarray(times)[..., None] * jnp.array([0, 0, 0, 0, math.pi])


def _shaken_labels(objects: Batch, count: int) -> tuple[Array, Array]:
    """Of one image: the rows and boxes of `count` labels with fronts, in turn if there are few."""
    usable = objects["present"] & objects["has_front"] & ~objects["ignore"]
    keys = jax.random.split(jax.random.key(objects["seed"]))
    order = jnp.argsort(jax.random.uniform(keys[0], usable.shape) - usable)
    rows = order[jnp.arange(count) % jnp.maximum(usable.sum(), 1)]
    noise = jax.random.normal(keys[1], (count, 6))
    boxes = corrected(jnp.array(_BOX_NOISE) * noise[:, :5], long_side_first(objects["boxes"][rows]))
    boxes = _half_turned(long_side_first(boxes), noise[:, 5] > 0)
    return jnp.where(usable[rows], rows, BACKGROUND), boxes


def _alike(
    boxes: Float[Array, "batch n 5"], others: Float[Array, "batch m 5"]
) -> Bool[Array, "batch n m"]:
    """Which pairs are near in place and length, and so of one object. IoU would cost far more."""
    x, y, w, h, _ = jnp.unstack(boxes[:, :, None], axis=-1)
    cx, cy, length, width, theta = jnp.unstack(others[:, None], axis=-1)
    dx, dy, cos, sin = x - cx, y - cy, jnp.cos(theta), jnp.sin(theta)
    along, across = jnp.abs(dx * cos + dy * sin), jnp.abs(dy * cos - dx * sin)
    return (along + jnp.abs(jnp.maximum(w, h) - length) / 2 < 0.3 * length) & (across < 0.4 * width)


class CloseLook(nn.Module):
    """It learns from the labels alone, so it starts at once and leaves the boxes as they are."""

    precision: jnp.dtype

    def __call__(self, images: Images, last: HeadOutput, targets: Batch | None) -> HeadOutput:
        """In training, an output of its own. In prediction, `last` with better fronts."""
        looks = count_looks(images.shape[1], images.shape[2], last.logits.shape[1])
        if targets is not None:
            count = _FEWEST_TAUGHT + looks // _LOOKS_PER_PATCH
            rows, boxes = jax.vmap(lambda objects: _shaken_labels(objects, count))(targets)
            unused = boxes, boxes, boxes, last.regression, last.rule
            return _LabelsOutput(*unused, fronts=self._codes(images, boxes), assigned=rows)
        # Only the best box of each object is read, as NMS keeps no other.
        everything = last.boxes()
        scores, rows = jax.lax.top_k(last.scores().max(axis=-1), looks)
        boxes, ranks = long_side_first(take_rows(everything, rows)), jnp.arange(looks)
        beaten = (_alike(boxes, boxes) & (ranks < ranks[:, None])).any(axis=-1)
        count = jax.core.min_dim(_FEWEST_READ + looks // _LOOKS_PER_PATCH, looks)
        boxes = take_rows(boxes, jax.lax.top_k(scores - beaten, count)[1])
        both = self._codes(images, jnp.concatenate([boxes, _half_turned(boxes)], axis=1))
        codes = both.reshape(boxes.shape[0], 2, -1, CODE_SIZE).mean(axis=1)
        alike = _alike(everything, boxes).astype(jnp.float32)
        own = take_rows(codes, alike.argmax(axis=-1)) * alike.max(axis=-1, keepdims=True)
        assert last.fronts is not None
        return dataclasses.replace(last, fronts=last.fronts + own)

    @nn.compact
    def _codes(self, images: Images, boxes: Float[Array, "batch n 5"]) -> Float[Array, "batch n 4"]:
        _, _, w, h, _ = jnp.unstack(placed := boxes[:, :, None, None], axis=-1)
        along, across = _LENGTHS * jnp.minimum(w, _LONGEST * h) * _ALONG, _WIDTHS * h * _ACROSS
        points = jnp.stack(in_image(along, across, placed), axis=-1)
        grey = images.astype(jnp.float32).mean(axis=-1, keepdims=True)
        x = jax.vmap(bilinear)(grey, points).reshape(-1, _ROWS, _COLUMNS, 1)
        x -= x.mean(axis=(1, 2), keepdims=True)
        x = (x / jnp.sqrt((x**2).mean(axis=(1, 2), keepdims=True) + _FLAT**2)).astype(
            self.precision
        )
        for index, layer in enumerate(_LAYERS):
            x = activated(Conv(*layer, name=f"hidden{index}")(x), f"norm{index}")
        # What is above what counts, and not how far along the box it is.
        x = x.mean(axis=2).reshape(*boxes.shape[:2], 1, -1)
        return turned(Readout(CODE_SIZE, name="front")(x), boxes[..., 4])
