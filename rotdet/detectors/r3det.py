"""R3Det: RetinaNet, then stages that refine each cell's best box (arXiv:1908.05612)."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry
from rotdet.detectors import retinanet
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.loss_types import LOSSES
from rotdet.detectors.network import DetectorType, Facts
from rotdet.errors import InputError
from rotdet.geometry.boxes import wrap_angle
from rotdet.geometry.conventions import CONVENTIONS
from rotdet.models.heads import DenseHead
from rotdet.models.refinement import FORMS, FeatureRefinement
from rotdet.options import Option


def _best_boxes(output: HeadOutput, cells: int, joint: bool) -> Float[Array, "batch cells 5"]:
    """The decoded box of each cell's highest-scoring anchor, as the next head's anchor."""
    scores = output.logits.max(axis=-1).reshape(output.logits.shape[0], cells, -1)
    best = jnp.arange(cells) * scores.shape[-1] + scores.argmax(axis=-1)
    boxes = output.at(best).boxes(with_gradient=joint)
    # Offsets are divided by an anchor's sides, so those must not vanish.
    return jnp.maximum(boxes, jnp.array([-jnp.inf, -jnp.inf, 1, 1, -jnp.inf]))


def _written(boxes: Array, convention: str) -> Array:
    """`geometry.to_convention` for those with a long edge, in operations that can be exported."""
    boxes = geometry.to_le90(boxes)
    theta = wrap_angle(boxes[..., 4:], CONVENTIONS[convention].start, math.pi)
    return jnp.concatenate([boxes[..., :4], theta], axis=-1)


class R3Det(retinanet.RetinaNet):
    refinements: int
    refinement: str
    refinement_depth: int  # That of the later heads' towers, or 0 for the first head's.
    joint_boxes: bool  # A stage's box loss also trains the box that it started from.
    sample_corners: bool
    refined_convention: str  # That in which a stage's boxes are written for the next, if any.
    first_loss: str  # If empty, the first head has the loss of the others.
    first_loss_weight: float
    first_loss_options: Mapping[str, Any]

    @nn.nowrap
    def heads(self, pyramid: list[Array]) -> list[HeadOutput]:
        first = self.regression
        if self.first_loss:
            first = LOSSES[self.first_loss].regression(
                self.first_loss_weight, self.first_loss_options
            )
        maps, heads = pyramid, [self.dense_head(pyramid, first)]
        counts = [x.shape[1] * x.shape[2] for x in maps]
        for number in range(1, self.refinements + 1):
            boxes = _best_boxes(heads[-1], sum(counts), self.joint_boxes)
            if self.refined_convention:
                boxes = _written(boxes, self.refined_convention)
            points = boxes[..., None, :2]
            if self.sample_corners:
                points = jnp.concatenate([points, geometry.to_corners(boxes)], axis=-2)
            points = jax.lax.stop_gradient(points)
            refine = FeatureRefinement(self.refinement, name=f"refinement{number}")
            per_map = zip(
                pyramid if self.refinement == "mmrotate" else maps,
                jax.lax.split(points, counts, axis=1),
                self.neck.pyramid_levels,
                strict=True,
            )
            shift = 0.5 - self.anchors.offset  # A box on its anchor samples its own cell.
            maps = [
                refine(x, at.reshape(*x.shape[:3], -1, 2) / 2**k + shift) for x, at, k in per_map
            ]
            towers = self.towers._replace(depth=self.refinement_depth or self.towers.depth)
            head = DenseHead(towers, 1, self.classes, self.regression.size, name=f"head{number}")
            positive = 0.6 if number == 1 else 0.7
            rule = self.by_overlap(horizontal=False, positive=positive, negative=positive - 0.1)
            heads.append(HeadOutput(*head(maps), boxes, self.regression, rule))
        return heads


def _choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    if model["first_loss"]:
        loss = LOSSES[model["first_loss"]]
        first = {"first_loss_weight": loss.weight, "first_loss_options": loss.defaults}
    elif model.get("first_loss_weight"):
        raise InputError("model.first_loss_weight needs a model.first_loss. Set that too.")
    else:
        first = {"first_loss_weight": 0.0, "first_loss_options": {}}
    return retinanet.choose(model, facts) | first


DETECTOR = DetectorType(
    R3Det,
    _choose,
    retinanet.PRESETS,
    options={
        **retinanet.OPTIONS,
        "refinements": Option(int, 1, 1, 4),
        "refinement": Option(str, "plain", choices=FORMS),
        "refinement_depth": Option(int, 0, 0, 64),
        "joint_boxes": Option(bool, False),
        "sample_corners": Option(bool, False),
        "refined_convention": Option(str, "", choices=("", "le90", "le135")),
        "first_loss": Option(str, "", choices=("", *LOSSES)),
        "first_loss_weight": Option(float, low=0),
        "first_loss_options": Option(dict),  # Its defaults, saved so that they never change.
    },
)
