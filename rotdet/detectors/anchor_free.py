"""The default detector: one prediction per cell, assigned dynamically and scored by quality."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from rotdet.detectors.anchors import namespace_for
from rotdet.detectors.head_output import Batch, HeadOutput
from rotdet.detectors.network import DetectorType, Facts, Images, Network
from rotdet.detectors.quality import QualityOutput
from rotdet.models.fpn import DeepFPN

_THINNEST_AT_STRIDE_8 = 6  # Pixels.
# The backbone's stages and the head's width, for the backbone of each `model.size`.
_SHAPES = {"light": (3, 48), "resnet18": (3, 48), "resnet34": (4, 128), "resnet50": (4, 192)}


def _neighbours(grids: list[tuple[int, ...]]) -> Int[np.ndarray, "anchors 9"]:
    """The numbers of each anchor and of those around it. At a map's border, some repeat."""
    xp, found, first = namespace_for(grids), [], 0
    down, across = np.roll(np.indices((3, 3)).reshape(2, 9) - 1, -4, axis=1)
    for rows, columns, per_cell in grids:
        y = xp.clip(xp.arange(rows)[:, None, None, None] + down, 0, rows - 1)
        x = xp.clip(xp.arange(columns)[:, None, None] + across, 0, columns - 1)
        numbers = (y * columns + x) * per_cell + np.arange(per_cell)[:, None]
        found.append(first + numbers.reshape(-1, 9))
        first += rows * columns * per_cell
    return xp.concatenate(found)


class AnchorFree(Network):
    """Its one anchor per cell gives only the units and the starting size of that cell's box."""

    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        maps = self.pyramid(images, targets)
        neighbours = _neighbours([(*x.shape[1:3], self.anchors.per_cell) for x in maps])
        output = self.dense_head(maps, self.regression)
        return [QualityOutput(**vars(output), neighbours=jnp.asarray(neighbours))]


def _choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    stages, width = _SHAPES.get(model["backbone"], (4, 256 if facts.heavy else 64))
    return {
        "assignment": "dynamic",
        "stages": stages,
        "width": width,
        "tower_depth": 2,
        "tower_norm": True,
        "anchor_size": 4.0,
        "anchor_scales": 1,
        "anchor_ratios": (1, 1 / 3, 3) if model["anchor_angles"] else (1,),
        "min_level": 2 if facts.thickness < _THINNEST_AT_STRIDE_8 else 3,
        # The coarsest level has three to six cells across a crop.
        "max_level": int(np.clip(np.log2(facts.crop_size / 3), 5, 7)),
    }


DETECTOR = DetectorType(
    AnchorFree,
    _choose,
    presets={
        "model.nms_iou": 0.3,
        "loss.box_code": "vectors",
        "loss.square_weight": 1.0,
        "loss.iou_weight": 1.0,
        "augment.overhang": 0.3,
        "augment.plain_finish": 0.3,
        "train.average": 0.03,
    },
    neck=DeepFPN,
    learns_cut_objects=True,
)
