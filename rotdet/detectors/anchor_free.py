"""The default detector: one prediction per cell, assigned dynamically and scored by quality."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.dynamic import DynamicStage
from rotdet.detectors.regression import Regression
from rotdet.detectors.stage import Batch, Stage
from rotdet.models.fpn import DeepFPN
from rotdet.models.heads import DenseHead, Towers


def _neighbours(grids: list[tuple[int, ...]]) -> Int[np.ndarray, "anchors 9"]:
    """The numbers of each anchor and of those around it. At a map's border, some repeat."""
    found, first = [], 0
    for grid in grids:
        numbers = first + np.arange(np.prod(grid)).reshape(grid)
        padded = np.pad(numbers, [(1, 1), (1, 1), (0, 0)], "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
        found.append(np.roll(windows.reshape(-1, 9), -4, axis=1))
        first += numbers.size
    return np.concatenate(found)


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
        grids = [(*x.shape[1:3], per_cell) for x in maps]
        stage = DynamicStage(
            *head(maps),
            self.anchors.for_maps(levels, maps),
            self.regression,
            horizontal=False,
            strides=jnp.asarray(np.repeat(np.exp2(levels), np.prod(grids, axis=1))),
            neighbours=jnp.asarray(_neighbours(grids)),
        )
        return [stage]
