"""Rotated RetinaNet (arXiv:1708.02002)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, UInt8

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.regression import Regression
from rotdet.detectors.stage import Stage
from rotdet.models.fpn import FPN
from rotdet.models.heads import DenseHead
from rotdet.models.resnet import ResNet


class RetinaNet(nn.Module):
    backbone: ResNet
    neck: FPN
    anchors: Anchors
    regression: Regression
    classes: int
    tower_depth: int = 4
    tower_norm: bool = False

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], train: bool = False
    ) -> list[Stage]:
        maps = self.neck(self.backbone(images, train))
        head = DenseHead(
            self.tower_depth,
            self.tower_norm,
            self.anchors.per_cell,
            self.classes,
            self.regression.size,
            name="head",
        )
        logits, outputs = head(maps)
        anchors = self.anchors.boxes(self.neck.levels, [x.shape[1:3] for x in maps])
        per_image = jnp.broadcast_to(anchors, (len(images), *anchors.shape))
        return [Stage(logits, outputs, per_image, self.regression, not self.anchors.angles)]
