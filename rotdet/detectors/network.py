"""What all detectors are made of, and what each must say about itself."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
from jaxtyping import Array, UInt8

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.assignment import assign_by_overlap
from rotdet.detectors.dynamic import assign_dynamically
from rotdet.detectors.head_output import Batch, HeadOutput, Rule
from rotdet.detectors.regression import Regression
from rotdet.models.fpn import FPN
from rotdet.models.heads import DenseHead, Towers
from rotdet.options import Option

Images = UInt8[Array, "batch height width 3"]

# The rules that `model.assignment` names.
ASSIGNMENTS: dict[str, Callable[..., Array]] = {
    "overlap": assign_by_overlap,
    "dynamic": assign_dynamically,
    "rtmdet": functools.partial(assign_dynamically, as_published=True),
}


class Network(nn.Module):
    """Maps images, and in training their batch, to each head's output. The last one predicts."""

    backbone: nn.Module
    neck: nn.Module
    towers: Towers
    anchors: Anchors
    regression: Regression
    classes: int
    assignment: Rule
    force_matches: bool

    @nn.nowrap
    def for_crowds(self) -> "Network":
        """The same network with room for more objects, if it has a limit."""
        return self

    @nn.nowrap
    def pyramid(self, images: Images, targets: Batch | None) -> list[Array]:
        return self.neck(self.backbone(images, targets is not None))

    @nn.nowrap
    def rule(self, **thresholds: Any) -> Rule:
        """The first head's rule of assignment. Only that by overlap has thresholds."""
        if self.assignment is not assign_by_overlap:
            return self.assignment
        return self.by_overlap(horizontal=not self.anchors.angles, **thresholds)

    @nn.nowrap
    def by_overlap(self, **options: Any) -> Rule:
        return functools.partial(assign_by_overlap, forced=self.force_matches, **options)

    @nn.nowrap
    def dense_head(self, maps: list[Array], regression: Regression) -> HeadOutput:
        """A head's predictions for the anchors of every cell."""
        sizes = self.anchors.per_cell, self.classes, regression.size
        return self.on_cells(maps, *DenseHead(self.towers, *sizes, name="head")(maps), regression)

    @nn.nowrap
    def on_cells(
        self, maps: list[Array], logits: Array, outputs: Array, regression: Regression
    ) -> HeadOutput:
        """Those predictions, with their anchors and the rule that assigns them."""
        levels = self.neck.pyramid_levels
        anchors, strides = self.anchors.for_maps(levels, maps), self.anchors.strides(levels, maps)
        return HeadOutput(logits, outputs, anchors, regression, self.rule(), strides)


class Facts(NamedTuple):
    """What a detector may fit its settings to."""

    heavy: bool  # Whether the backbone is large enough for the papers' head.
    crop_size: int
    thickness: float  # The short side of the median object, in the network's pixels.
    quads: bool = False  # Whether the loss is on corners.


class DetectorType(NamedTuple):
    network: type[Network]
    # Given the model's settings so far, it returns values for all that may still be open.
    choose: Callable[[Mapping[str, Any], Facts], dict[str, Any]]
    presets: Mapping[str, Any] = {}  # Its own defaults for any settings, by their full keys.
    options: Mapping[str, Option] = {}  # Further `model.` settings: the fields of its `network`.
    neck: Callable[[int, tuple[int, ...]], nn.Module] = FPN
    learns_cut_objects: bool = False  # Then crops need not hold the largest objects whole.
    scales_to_objects: bool = False  # Or else the size of fitted images follows only their own.
