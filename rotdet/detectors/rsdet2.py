"""RSDet-II: upright proposals, then RoIAlign and a head that gives each its shape.

The paper (arXiv:1911.08299) gives no architecture; docs/detectors.md says what is ours.
"""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry
from rotdet.detectors import retinanet
from rotdet.detectors.assignment import IGNORED, Predicted, assign, upright
from rotdet.detectors.head_output import Batch, HeadOutput, take_rows
from rotdet.detectors.network import DetectorType, Facts, Images, Network
from rotdet.detectors.regression import UPRIGHT_DELTAS
from rotdet.detectors.sampled import SampledOutput, sample_anchors
from rotdet.errors import InputError
from rotdet.models.heads import RoiHead, Tower
from rotdet.models.sampling import roi_align
from rotdet.options import Option

_PROPOSAL_NMS = 0.7
_PIXELS_PER_PROPOSAL = 512  # Small images need fewer than `proposals`.
_CROWD_FACTOR = 8
_TOP_ROI_LEVEL = 5
_NOWHERE = (-1e4, -1e4, 1.0, 1.0, 0.0)  # Stands in for padding, and overlaps nothing.

# What differs from RetinaNet's two heads.
_PAPERS_HEAD = {
    "max_level": 6,
    "anchor_size": 8.0,
    "anchor_ratios": (1, 1 / 2, 2, 1 / 4, 4, 1 / 6, 6),
    "rois": 512,
    "roi_samples": 2,
}
_LIGHT_HEAD = {"anchor_size": 4.0, "rois": 32, "roi_samples": 1}


def _propose(logits: Array, outputs: Array, anchors: Array, size: Array, count: int) -> Array:
    """One image's best upright boxes after NMS, clipped to the image and padded to `count`."""
    scores, best = jax.lax.top_k(logits[:, 0] - logits[:, 1], min(4 * count, len(logits)))
    boxes = UPRIGHT_DELTAS.decode(outputs[best], anchors[best])
    low, high = (jnp.clip(boxes[:, :2] + side * boxes[:, 2:4] / 2, 0, size) for side in (-1, 1))
    boxes = jnp.concatenate([(low + high) / 2, high - low, boxes[:, 4:]], axis=-1)
    kept = geometry.nms(boxes, scores, _PROPOSAL_NMS, valid=(high - low >= 1).all(axis=-1))
    _, best = jax.lax.top_k(jnp.where(kept, scores, -jnp.inf), min(count, len(scores)))
    return jnp.where(kept[best, None], boxes[best], jnp.asarray(_NOWHERE))


def _match_regions(rois: Array, objects: Batch) -> Array:
    given = rois, objects["boxes"], objects["present"], objects["ignore"]
    match = assign(*given, horizontal=True, positive=0.5, negative=0.5)
    return jnp.where(rois[:, 0] == _NOWHERE[0], IGNORED, match)


def _by_regions(predicted: Predicted, objects: Batch) -> Array:
    return _match_regions(predicted.anchors, objects)


def _sample(match: Array, targets: Batch, salt: int, count: int, share: float) -> tuple[Array, ...]:
    """The rows and the matches of a random sample of each image's anchors."""

    def one(match: Array, seed: Array) -> tuple[Array, Array]:
        return sample_anchors(jax.random.fold_in(jax.random.key(seed), salt), match, count, share)

    return jax.vmap(one)(match, targets["seed"])


class RSDet2(Network):
    proposals: int  # Twice as many in training.
    rois: int  # Sampled per image in training.
    roi_samples: int
    crowded: bool = False

    @nn.nowrap
    def for_crowds(self) -> Network:
        return self.clone(crowded=True)

    @nn.compact
    def __call__(self, images: Images, targets: Batch | None = None) -> list[HeadOutput]:
        maps, pyramid_levels = self.pyramid(images, targets), self.neck.pyramid_levels
        predicted = Tower(self.towers, self.anchors.per_cell, 6, name="proposer")(maps)
        first = predicted[..., :2], predicted[..., 2:], self.anchors.for_maps(pyramid_levels, maps)
        _, height, width, _ = images.shape
        count = min(self.proposals, max(32, height * width // _PIXELS_PER_PROPOSAL))
        count *= _CROWD_FACTOR if self.crowded else 1 if targets is None else 2
        propose = functools.partial(_propose, size=jnp.array([width, height]), count=count)
        rois = jax.vmap(propose)(*jax.lax.stop_gradient(first))
        if targets is None:
            return [self._region_head(maps, rois, None)]

        # Proposals have no classes, so to a rule of assignment all classes score alike.
        scores = (predicted[..., :1] - predicted[..., 1:2]).repeat(self.classes, axis=-1)
        rule, strides = (
            self.rule(positive=0.7, negative=0.3),
            self.anchors.strides(pyramid_levels, maps),
        )
        match = HeadOutput(scores, *first[1:], UPRIGHT_DELTAS, rule, strides).match(targets)
        rows, matches = _sample(match, targets, 0, 512, 0.5)
        logits, outputs, anchors = (take_rows(part, rows) for part in first)
        proposing = SampledOutput(logits, outputs, anchors, UPRIGHT_DELTAS, rule, assigned=matches)
        # The objects' own boxes join the proposals, so the head learns from the first step.
        truth = upright(targets["boxes"]).at[..., 2:4].max(1.0)
        truth = jnp.where(targets["present"][..., None], truth, jnp.asarray(_NOWHERE))
        rois = jnp.concatenate([rois, truth], axis=1)
        match = jax.vmap(_match_regions)(rois, targets)
        rows, matches = _sample(match, targets, 1, self.rois, 0.25)
        return [proposing, self._region_head(maps, take_rows(rois, rows), matches)]

    def _region_head(
        self, maps: list[Array], rois: Float[Array, "batch rois 5"], matches: Array | None
    ) -> HeadOutput:
        pyramid_levels = [level for level in self.neck.pyramid_levels if level <= _TOP_ROI_LEVEL]
        pool = jax.vmap(
            lambda own, boxes: roi_align(own, pyramid_levels, boxes, samples=self.roi_samples)
        )
        head = RoiHead(self.classes + 1, self.regression.size, name="head")
        logits, outputs = head(pool(maps[: len(pyramid_levels)], rois))
        if matches is None:
            background = jnp.arange(self.classes + 1) == self.classes
            logits += jnp.where((rois[..., :1] == _NOWHERE[0]) & background, 1e4, 0)
        return SampledOutput(logits, outputs, rois, self.regression, _by_regions, assigned=matches)


def _choose(model: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    if model["anchor_angles"]:
        raise InputError("rsdet2's proposals are upright. Leave model.anchor_angles empty.")
    return retinanet.choose(model, facts) | (_PAPERS_HEAD if facts.heavy else _LIGHT_HEAD)


DETECTOR = DetectorType(
    RSDet2,
    _choose,
    retinanet.PRESETS
    | {
        "loss.name": "modulated_quad",
        "model.min_level": 2,
        "model.tower_depth": 1,
        "model.anchor_scales": 1,
    },
    options={
        "proposals": Option(int, 1000, 1, 20_000),
        "rois": Option(int, low=4, high=4096),
        "roi_samples": Option(int, low=1, high=4),
    },
)
