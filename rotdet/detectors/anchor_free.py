"""The default detector: one box per cell, assigned dynamically, and a second look at the best."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from rotdet.detectors.anchors import namespace_for
from rotdet.detectors.close_look import CloseLook
from rotdet.detectors.fronts import CODE_SIZE
from rotdet.detectors.head_output import Batch, HeadOutput
from rotdet.detectors.network import DetectorType, Facts, Images, Network
from rotdet.detectors.quality import QualityOutput, VotingOutput
from rotdet.detectors.second_look import SecondLook
from rotdet.errors import InputError
from rotdet.models.fpn import DeepFPN
from rotdet.models.heads import SharedHead
from rotdet.models.layers import whitened
from rotdet.options import Option

_THINNEST_AT_STRIDE_8 = 6  # Pixels.
# The backbone's stages and the head's width, for the backbones that have their own.
_SHAPES = {
    "light": (3, 48),
    "mobilenetv4": (3, 64),
    "resnet18": (3, 64),
    "convnext_short": (3, 96),
    "convnext_tiny": (4, 128),
}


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

    feature_norms: bool
    shared_tower: bool
    second_look: int  # The width of its layers, or 0 for none.
    heading: bool  # Whether it learns which way objects point.

    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        live, levels = targets is not None, self.neck.pyramid_levels
        features = self.backbone(images, live)
        if self.feature_norms:
            for index in range(levels[0] - 2, len(features)):  # The first is at level 2.
                features[index] = whitened(features[index], live, f"feature_norm{index + 2}")
        maps = self.neck(features)
        if not self.shared_tower:
            first = self.dense_head(maps, self.regression)
        else:
            sizes = self.anchors.per_cell, self.classes, self.regression.size
            head = SharedHead(self.towers, *sizes, CODE_SIZE if self.heading else 0, name="head")
            logits, outputs, cells, fronts = head(maps)
            first = self.on_cells(maps, logits, outputs, self.regression)
            first = dataclasses.replace(first, fronts=fronts)
        heads: list[HeadOutput]
        if not self.second_look:
            neighbours = _neighbours([(*x.shape[1:3], self.anchors.per_cell) for x in maps])
            heads = [VotingOutput(**vars(first), neighbours=jnp.asarray(neighbours))]
        else:
            look = SecondLook(self.second_look, self.classes, 2 ** levels[0], name="second_look")
            heads = [QualityOutput(**vars(first)), look(first, cells, maps[0], targets)]
        if self.heading:
            close = CloseLook(maps[0].dtype, name="close_look")(images, heads[-1], targets)
            heads = [*heads, close] if live else [*heads[:-1], close]
        return heads


def _choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    stages, width = _SHAPES.get(model["backbone"], (4, 128 if facts.heavy else 64))
    can_look = model["shared_tower"] and not facts.quads
    for key, off in (("second_look", "0"), ("heading", "false")):
        if model.get(key) and not can_look:
            raise InputError(
                f"model.{key} needs model.shared_tower, and a loss on boxes rather than on "
                f"corners. Set it to {off}."
            )
    return {
        "second_look": 2 * model.get("width", width) if can_look else 0,
        "assignment": "dynamic",
        "stages": stages,
        "width": width,
        "tower_depth": 2 if facts.heavy else 1,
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
    options={
        "feature_norms": Option(bool, True),
        "shared_tower": Option(bool, True),
        "second_look": Option(int, low=0, high=4096),
        "heading": Option(bool, False),
    },
    neck=DeepFPN,
    scales_to_objects=True,
    learns_cut_objects=True,
)
