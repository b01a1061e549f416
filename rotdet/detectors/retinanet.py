"""Rotated RetinaNet (arXiv:1708.02002). With a quadrilateral loss it is RSDet-I."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from rotdet.detectors.head_output import Batch, HeadOutput
from rotdet.detectors.network import DetectorType, Facts, Images, Network

PRESETS: dict[str, Any] = {
    "model.backbone": "resnet50",
    "augment.flip": "both",
    "augment.rotate_degrees": 180.0,
    "data.balance": False,
}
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


class RetinaNet(Network):
    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        return [self.dense_head(self.pyramid(images, targets), self.regression)]


def choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    head = _PAPERS_HEAD if facts.heavy else _LIGHT_HEAD
    turned = {"anchor_ratios": (1, 1 / 3, 3)} if model["anchor_angles"] else {}
    return {"stages": 4, "min_level": 3, "anchor_scales": 3, **head, **turned}


DETECTOR = DetectorType(RetinaNet, choose, PRESETS)
