"""Rotated RetinaNet (arXiv:1708.02002). With a quadrilateral loss it is RSDet-I."""

from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array, UInt8

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.regression import Regression
from rotdet.detectors.stage import Batch, Stage
from rotdet.models.fpn import FPN
from rotdet.models.heads import DenseHead, Towers


def anchor_stage(
    maps: list[Array],
    levels: Sequence[int],
    towers: Towers,
    anchors: Anchors,
    regression: Regression,
    classes: int,
) -> Stage:
    """A dense head's predictions for fixed anchors. Call it inside a compact module."""
    head = DenseHead(towers, anchors.per_cell, classes, regression.size, name="head")
    return Stage(*head(maps), anchors.for_maps(levels, maps), regression, not anchors.angles)


class RetinaNet(nn.Module):
    backbone: nn.Module
    neck: FPN
    towers: Towers
    anchors: Anchors
    regression: Regression
    classes: int

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], targets: Batch | None = None
    ) -> list[Stage]:
        maps = self.neck(self.backbone(images, targets is not None))
        parts = self.towers, self.anchors, self.regression, self.classes
        return [anchor_stage(maps, self.neck.levels, *parts)]
