"""RSDet-II: upright proposals, then RoIAlign and a head that gives each its shape.

The paper (arXiv:1911.08299) gives no architecture; docs/detectors.md says what is ours.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from rotdet import geometry
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.assignment import IGNORED, assign, upright
from rotdet.detectors.regression import UPRIGHT_DELTAS, Regression
from rotdet.detectors.sampled import SampledStage, sample_anchors
from rotdet.detectors.stage import Batch, Stage, take_rows
from rotdet.models.fpn import FPN
from rotdet.models.heads import RoiHead, Tower, Towers
from rotdet.models.sampling import roi_align

_PROPOSAL_NMS = 0.7
_PIXELS_PER_PROPOSAL = 512  # Small images need fewer than `proposals`.
_TOP_ROI_LEVEL = 5
_NOWHERE = (-1e4, -1e4, 1.0, 1.0, 0.0)  # Stands in for padding, and overlaps nothing.


def _propose(logits: Array, outputs: Array, anchors: Array, size: Array, count: int) -> Array:
    """One image's best upright boxes after NMS, clipped to the image and padded to `count`."""
    scores, best = jax.lax.top_k(logits[:, 0] - logits[:, 1], min(4 * count, len(logits)))
    boxes = UPRIGHT_DELTAS.decode(outputs[best], anchors[best])
    low, high = (jnp.clip(boxes[:, :2] + side * boxes[:, 2:4] / 2, 0, size) for side in (-1, 1))
    boxes = jnp.concatenate([(low + high) / 2, high - low, boxes[:, 4:]], axis=-1)
    kept = geometry.nms(boxes, scores, _PROPOSAL_NMS, valid=(high - low >= 1).all(axis=-1))
    _, best = jax.lax.top_k(jnp.where(kept, scores, -jnp.inf), min(count, len(scores)))
    return jnp.where(kept[best, None], boxes[best], jnp.asarray(_NOWHERE))


def _sample(
    anchors: Array, targets: Batch, salt: int, count: int, share: float, **thresholds: float
) -> tuple[Array, Array]:
    def one(
        anchors: Array, boxes: Array, present: Array, ignore: Array, seed: Array
    ) -> tuple[Array, Array]:
        match = assign(anchors, boxes, present, ignore, horizontal=True, **thresholds)
        match = jnp.where(anchors[:, 0] == _NOWHERE[0], IGNORED, match)
        return sample_anchors(jax.random.fold_in(jax.random.key(seed), salt), match, count, share)

    return jax.vmap(one)(anchors, *(targets[key] for key in ("boxes", "present", "ignore", "seed")))


class RSDet2(nn.Module):
    backbone: nn.Module
    neck: FPN
    towers: Towers
    anchors: Anchors
    regression: Regression
    classes: int
    proposals: int = 1000  # Twice as many in training.
    rois: int = 512  # Sampled per image in training.
    roi_samples: int = 2

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], targets: Batch | None = None
    ) -> list[Stage]:
        maps, levels = self.neck(self.backbone(images, targets is not None)), self.neck.levels
        predicted = Tower(self.towers, self.anchors.per_cell, 6, name="proposer")(maps)
        first = predicted[..., :2], predicted[..., 2:], self.anchors.for_maps(levels, maps)
        _, height, width, _ = images.shape
        count = min(self.proposals, max(32, height * width // _PIXELS_PER_PROPOSAL))
        count *= 1 if targets is None else 2
        propose = functools.partial(_propose, size=jnp.array([width, height]), count=count)
        rois = jax.vmap(propose)(*jax.lax.stop_gradient(first))
        if targets is None:
            return [self._second_stage(maps, rois, None)]

        rows, matches = _sample(first[2], targets, 0, 512, 0.5, positive=0.7, negative=0.3)
        logits, outputs, anchors = (take_rows(part, rows) for part in first)
        proposing = SampledStage(logits, outputs, anchors, UPRIGHT_DELTAS, True, assigned=matches)
        # The objects' own boxes join the proposals, so the head learns from the first step.
        truth = upright(targets["boxes"]).at[..., 2:4].max(1.0)
        truth = jnp.where(targets["present"][..., None], truth, jnp.asarray(_NOWHERE))
        rois = jnp.concatenate([rois, truth], axis=1)
        rows, matches = _sample(rois, targets, 1, self.rois, 0.25, positive=0.5, negative=0.5)
        return [proposing, self._second_stage(maps, take_rows(rois, rows), matches)]

    def _second_stage(
        self, maps: list[Array], rois: Float[Array, "batch rois 5"], matches: Array | None
    ) -> Stage:
        levels = [level for level in self.neck.levels if level <= _TOP_ROI_LEVEL]
        pool = jax.vmap(lambda own, boxes: roi_align(own, levels, boxes, samples=self.roi_samples))
        head = RoiHead(self.classes + 1, self.regression.size, name="head")
        logits, outputs = head(pool(maps[: len(levels)], rois))
        if matches is None:
            background = jnp.arange(self.classes + 1) == self.classes
            logits += jnp.where((rois[..., :1] == _NOWHERE[0]) & background, 1e4, 0)
        return SampledStage(logits, outputs, rois, self.regression, True, assigned=matches)
