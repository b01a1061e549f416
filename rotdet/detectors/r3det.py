"""R3Det: RetinaNet, then stages that refine each cell's best box (arXiv:1908.05612)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from rotdet import geometry
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.regression import Regression
from rotdet.detectors.retinanet import anchor_stage
from rotdet.detectors.stage import Batch, Stage, take_rows
from rotdet.models.fpn import FPN
from rotdet.models.heads import DenseHead, Towers
from rotdet.models.refinement import FeatureRefinement


def _best_boxes(stage: Stage, cells: int) -> Float[Array, "batch cells 5"]:
    """The decoded box of each cell's highest-scoring anchor, as the next stage's anchor."""
    scores = stage.logits.max(axis=-1).reshape(len(stage.logits), cells, -1)
    best = jnp.arange(cells) * scores.shape[-1] + scores.argmax(axis=-1)
    outputs = jax.lax.stop_gradient(take_rows(stage.outputs, best))
    shapes = stage.regression.decode(outputs, take_rows(stage.anchors, best))
    boxes = geometry.from_points(shapes) if stage.regression.quads else shapes
    # Offsets are divided by an anchor's sides, so those must not vanish.
    return jnp.maximum(boxes, jnp.array([-jnp.inf, -jnp.inf, 1, 1, -jnp.inf]))


class R3Det(nn.Module):
    backbone: nn.Module
    neck: FPN
    towers: Towers
    anchors: Anchors
    regression: Regression
    classes: int
    first_regression: Regression
    refinements: int = 1
    sample_corners: bool = False

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], targets: Batch | None = None
    ) -> list[Stage]:
        maps, levels = self.neck(self.backbone(images, targets is not None)), self.neck.levels
        first = self.towers, self.anchors, self.first_regression, self.classes
        stages = [anchor_stage(maps, levels, *first)]
        counts = [x.shape[1] * x.shape[2] for x in maps]
        for number in range(1, self.refinements + 1):
            boxes = _best_boxes(stages[-1], sum(counts))
            points = boxes[..., None, :2]
            if self.sample_corners:
                points = jnp.concatenate([points, geometry.to_corners(boxes)], axis=-2)
            refine = FeatureRefinement(name=f"refinement{number}")
            per_level = zip(maps, jax.lax.split(points, counts, axis=1), levels, strict=True)
            maps = [refine(x, at.reshape(*x.shape[:3], -1, 2) / 2**k) for x, at, k in per_level]
            head = DenseHead(
                self.towers, 1, self.classes, self.regression.size, name=f"head{number}"
            )
            positive = 0.6 if number == 1 else 0.7
            stages.append(
                Stage(*head(maps), boxes, self.regression, False, positive, positive - 0.1)
            )
        return stages
