"""RTMDet-R (arXiv:2212.07784): one box per cell, with every loss weighted by that box's IoU."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry, losses
from rotdet.detectors.assignment import IGNORED
from rotdet.detectors.head_output import Batch, HeadOutput, take_rows
from rotdet.detectors.network import DetectorType, Facts, Images, Network
from rotdet.errors import InputError
from rotdet.losses.common import MIN_SIDE
from rotdet.models.cspnext import FACTORS, PathAggregation, count_blocks
from rotdet.models.level_head import LevelHead
from rotdet.options import Option


class SoftLabelOutput(HeadOutput):
    """A cell's IoU with its object is its score's target, and its weight in the box loss."""

    def _quality(self, batch: Batch, match: Array) -> Float[Array, "batch anchors"]:
        objects = take_rows(batch["boxes"], jnp.maximum(match, 0))
        return geometry.iou(objects, self.boxes()) * (match >= 0)

    def box_losses(self, batch: Batch, match: Array) -> Float[Array, "batch anchors"]:
        return super().box_losses(batch, match) * self._quality(batch, match)

    def class_loss(self, batch: Batch, match: Array) -> tuple[Array, Array]:
        quality, labels = self._quality(batch, match), take_rows(batch["labels"], match.clip(0))
        wanted = jax.nn.one_hot(labels, self.logits.shape[-1]) * quality[..., None]
        values = losses.quality_focal(self.logits, wanted)
        return jnp.sum(values * (match != IGNORED)[..., None]), quality.sum()

    def scores(self) -> Float[Array, "batch anchors classes"]:
        if self.regression.quads:
            return super().scores()
        # Distances may add up to less than nothing, and that is no box.
        exists = self.boxes()[..., 2:4].min(axis=-1, keepdims=True) > MIN_SIDE
        return super().scores() * exists


class RTMDet(Network):
    neck_blocks: int

    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        live = targets is not None
        maps = self.neck(self.backbone(images, live), self.neck_blocks, live)
        sizes = self.towers.depth, self.anchors.per_cell, self.classes, self.regression.size
        predictions = LevelHead(*sizes, name="head")(maps, live)
        return [SoftLabelOutput(**vars(self.on_cells(maps, *predictions, self.regression)))]


def _choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    deepest = model.get("stages", 4) + 1
    if model.get("max_level", deepest) > deepest:
        raise InputError(f"rtmdet's pyramid ends with its backbone. Set model.max_level={deepest}.")
    if model.get("tower_norm") is False:
        raise InputError("rtmdet's towers always have batch norms. Leave out model.tower_norm.")
    depth, width = FACTORS.get(model["backbone"], FACTORS["cspnext_tiny"])
    return {
        "assignment": "rtmdet",
        "stages": 4,
        "width": int(256 * width),
        "neck_blocks": count_blocks(depth),
        "tower_depth": 2,
        "tower_norm": True,
        "min_level": 3,
        "max_level": deepest,
        "anchor_size": 1.0,
        "anchor_scales": 1,
        "anchor_ratios": (1,),
    }


DETECTOR = DetectorType(
    RTMDet,
    _choose,
    presets={
        "model.backbone": "cspnext_tiny",
        "model.anchor_offset": 0.0,
        "loss.name": "iou",
        "loss.box_code": "log_distances",
    },
    options={"neck_blocks": Option(int, low=1, high=16)},
    neck=PathAggregation,
)
