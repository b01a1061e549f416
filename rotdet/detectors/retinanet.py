"""Rotated RetinaNet (arXiv:1708.02002). With a quadrilateral loss it is RSDet-I."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from rotdet.detectors.head_output import Batch, HeadOutput
from rotdet.detectors.network import DetectorType, Facts, Images, Network
from rotdet.models.layers import IMAGENET_MEAN
from rotdet.options import Option

PRESETS: dict[str, Any] = {
    "model.backbone": "resnet50",
    "augment.flip": "both",
    "augment.rotate_degrees": 180.0,
    "data.balance": False,
}
OPTIONS = {"exact_border": Option(bool, False)}
_MOST_PADDING = 31  # Pixels. Any more of its colour is taken for part of the image.
_PAPERS_HEAD = {
    "width": 256,
    "tower_depth": 4,
    "tower_norm": False,
    "max_level": 7,
    "anchor_size": 4.0,
    "anchor_ratios": (1, 1 / 2, 2, 1 / 3, 3, 1 / 5, 5),
}
# The papers' head would cost three times as much as ResNet-18.
_LIGHT_HEAD = {
    "width": 64,
    "tower_depth": 2,
    "tower_norm": True,
    "max_level": 6,
    "anchor_size": 2.0,
    "anchor_ratios": (1, 1 / 2, 2, 1 / 4, 4),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _InsideOutput(HeadOutput):
    sizes: Int[Array, "batch 2"]  # Each image's width and height.

    def shapes(self, rows: Int[Array, "batch *n"], labels: Int[Array, "batch *n"]) -> Array:
        boxes = super().shapes(rows, labels)
        last = jnp.expand_dims(self.sizes, range(1, boxes.ndim - 1)) - 1
        return jnp.concatenate([jnp.clip(boxes[..., :2], 0, last), boxes[..., 2:]], axis=-1)


def _unpadded(images: Images, mean: tuple[float, ...]) -> tuple[Array, Int[Array, "batch 2"]]:
    """With padding in the exact `mean` rather than the nearest bytes; and the sizes without it."""
    padding, inside, sizes = (images == np.round(mean)).all(axis=-1), jnp.array(True), []
    for along, across in ((2, 1), (1, 2)):
        length = images.shape[along]
        counts = jnp.expand_dims(jnp.arange(1, length + 1), (0, across))
        used = ~padding.all(axis=across, keepdims=True) | (counts + _MOST_PADDING <= length)
        size = (counts * used).max(axis=along, keepdims=True)
        inside &= counts <= size
        sizes.append(size[:, 0])
    return jnp.where(inside[..., None], images, jnp.array(mean)), jnp.concatenate(sizes, axis=1)


class RetinaNet(Network):
    # In prediction, padding is the exact mean, and centres outside an image move onto its border.
    exact_border: bool

    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        if not self.exact_border or targets is not None or self.regression.quads:
            return self.heads(self.pyramid(images, targets))
        images, sizes = _unpadded(images, getattr(self.backbone, "mean_colour", IMAGENET_MEAN))
        *earlier, last = self.heads(self.pyramid(images, targets))
        return [*earlier, _InsideOutput(**vars(last), sizes=sizes)]

    @nn.nowrap
    def heads(self, pyramid: list[Array]) -> list[HeadOutput]:
        return [self.dense_head(pyramid, self.regression)]


def choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    head = _PAPERS_HEAD if facts.heavy else _LIGHT_HEAD
    turned = {"anchor_ratios": (1, 1 / 3, 3)} if model["anchor_angles"] else {}
    return {"stages": 4, "min_level": 3, "anchor_scales": 3, **head, **turned}


DETECTOR = DetectorType(RetinaNet, choose, PRESETS, OPTIONS)
