"""The default detector: one prediction per cell, assigned dynamically and scored by quality."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.dynamic import DynamicStage
from rotdet.detectors.regression import Regression
from rotdet.detectors.stage import Batch, Stage
from rotdet.models.fpn import DeepFPN
from rotdet.models.heads import DenseHead, Towers


class AnchorFree(nn.Module):
    backbone: nn.Module
    neck: DeepFPN
    towers: Towers
    anchors: Anchors  # Only the units and the starting size of each cell's box.
    regression: Regression
    classes: int

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], targets: Batch | None = None
    ) -> list[Stage]:
        maps, levels = self.neck(self.backbone(images, targets is not None)), self.neck.levels
        per_cell = self.anchors.per_cell
        head = DenseHead(self.towers, per_cell, self.classes, self.regression.size, name="head")
        counts = [per_cell * x.shape[1] * x.shape[2] for x in maps]
        strides = jnp.asarray(np.repeat(np.exp2(levels), counts), jnp.float32)
        anchors = self.anchors.for_maps(levels, maps)
        return [DynamicStage(*head(maps), anchors, self.regression, False, strides=strides)]
