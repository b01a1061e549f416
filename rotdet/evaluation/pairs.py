"""Flattens a split's objects and detections, and finds the pairs that may match."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections, Sample
from rotdet.geometry.neighbours import measure_pairs, touching_pairs


@dataclasses.dataclass(frozen=True)
class Shapes:
    """The quadrilaterals of all images, in the order of their files."""

    corners: np.ndarray
    labels: np.ndarray
    images: np.ndarray  # The index of each shape's image.
    scores: np.ndarray  # Of detections.
    ignore: np.ndarray  # Of targets.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Shapes":
        return Shapes(*(vars(self)[field.name][rows] for field in dataclasses.fields(self)))

    @functools.cached_property
    def ranked(self) -> np.ndarray:
        """The rows by falling score. Ties keep their order."""
        return np.argsort(-self.scores, kind="stable")

    @functools.cached_property
    def areas(self) -> np.ndarray:
        """Never quite zero, so that they can divide."""
        return np.maximum(np.abs(geometry.signed_area(geometry.order_corners(self.corners))), 1e-30)


def flatten(images: Sequence[Sample] | Sequence[Detections]) -> Shapes:
    labels = np.concatenate([image.labels for image in images]).astype(int)
    owner = np.repeat(np.arange(len(images)), [len(image.labels) for image in images])
    scores = [image.scores for image in images if isinstance(image, Detections)]
    ignore = [image.ignore for image in images if isinstance(image, Sample)]
    return Shapes(
        np.concatenate([image.corners for image in images]).astype(np.float64),
        labels,
        owner,
        np.concatenate(scores) if scores else np.zeros(len(labels)),
        np.concatenate(ignore) if ignore else np.zeros(len(labels), bool),
    )


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Indices of detections and targets, with a measure of each pair."""

    found: np.ndarray
    target: np.ndarray
    value: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.found[rows], self.target[rows], self.value[rows])

    def ordered_by(self, *keys: np.ndarray) -> "Pairs":
        return self[np.lexsort(keys[::-1])]


def neighbouring(
    found: Shapes,
    targets: Shapes,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray] = geometry.quad_iou,
    any_class: bool = False,
) -> Pairs:
    """`measure` of each detection and target of one image and class whose bounds overlap."""
    classes = 1 + max(found.labels.max(initial=0), targets.labels.max(initial=0))
    groups = [s.images if any_class else s.images * classes + s.labels for s in (found, targets)]
    extents = geometry.bounds(found.corners), geometry.bounds(targets.corners)
    i, j = touching_pairs(*extents, groups[0], groups[1])
    return Pairs(i, j, measure_pairs(measure, found.corners, targets.corners, i, j))


def first_come(pairs: Pairs) -> Pairs:
    """One-to-one matches: each pair in turn, if both its members are still free."""
    used_found, used_targets, chosen = set(), set(), []
    for index, (found, target) in enumerate(
        zip(pairs.found.tolist(), pairs.target.tolist(), strict=True)
    ):
        if found not in used_found and target not in used_targets:
            used_found.add(found)
            used_targets.add(target)
            chosen.append(index)
    return pairs[np.array(chosen, int)]
