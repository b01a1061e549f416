"""Rotated RetinaNet (arXiv:1708.02002). With a quadrilateral loss it is RSDet-I."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from rotdet.detectors.head_output import Batch, HeadOutput
from rotdet.detectors.network import DetectorType, Facts, Images, Network
from rotdet.options import Option

PRESETS: dict[str, Any] = {
    "model.backbone": "resnet50",
    "augment.flip": "both",
    "augment.rotate_degrees": 180.0,
    "data.balance": False,
}
OPTIONS = {"centres_inside": Option(bool, False)}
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
    size: tuple[int, int]  # The view's width and height.

    def shapes(self, rows: Int[Array, "batch *n"], labels: Int[Array, "batch *n"]) -> Array:
        boxes = super().shapes(rows, labels)
        x, y = (jnp.clip(boxes[..., i : i + 1], 0, self.size[i] - 1) for i in (0, 1))
        return jnp.concatenate([x, y, boxes[..., 2:]], axis=-1)


class RetinaNet(Network):
    centres_inside: bool  # In prediction, a box centred outside the view moves onto its border.

    @nn.nowrap
    def predicting(self, head: HeadOutput, images: Images) -> HeadOutput:
        if not self.centres_inside or head.regression.quads:
            return head
        return _InsideOutput(**vars(head), size=(images.shape[2], images.shape[1]))

    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        head = self.dense_head(self.pyramid(images, targets), self.regression)
        return [self.predicting(head, images)]


def choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    head = _PAPERS_HEAD if facts.heavy else _LIGHT_HEAD
    turned = {"anchor_ratios": (1, 1 / 3, 3)} if model["anchor_angles"] else {}
    return {"stages": 4, "min_level": 3, "anchor_scales": 3, **head, **turned}


DETECTOR = DetectorType(RetinaNet, choose, PRESETS, OPTIONS)
