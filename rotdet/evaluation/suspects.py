"""Labels that are probably wrong or missing, from confident detections that disagree with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections, Sample
from rotdet.evaluation.mistakes import NEAR
from rotdet.evaluation.pairs import neighbouring
from rotdet.evaluation.protocols import Report
from rotdet.files import csv_text

MISSING, WRONG_CLASS, BADLY_PLACED = "missing", "wrong class", "badly placed"
# Objects tend to come with others of their class, and false alarms less so.
_WEIGHT_IF_ALONE = 0.85


class Suspect(NamedTuple):
    kind: str
    strength: float  # From 0 to 1. It orders the suspects, and is not a probability.
    sample: Sample
    detection: Detections  # The one that disagrees.
    row: int | None  # The label in doubt among the sample's objects, unless it is missing.

    @property
    def labelled(self) -> str | None:
        return None if self.row is None else self.detection.classes[self.sample.labels[self.row]]

    @property
    def reason(self) -> str:
        detected = self.detection.names[0]
        return {
            MISSING: f"{detected} has no label",
            WRONG_CLASS: f"{self.labelled} looks like {detected}",
            BADLY_PLACED: f"{detected} is badly placed",
        }[self.kind]

    def as_json(self) -> dict[str, Any]:
        corners = self.detection.corners[0]
        x, y = corners.mean(axis=0).round().astype(int).tolist()
        return {
            "kind": self.kind,
            "strength": round(self.strength, 4),
            "image": self.sample.name,
            "x": x,
            "y": y,
            "labelled": self.labelled,
            "detected": self.detection.names[0],
            "score": round(float(self.detection.scores[0]), 4),
            "label_file": str(self.sample.label_file),
            "corners": corners.astype(float).round(2).tolist(),
        }


def _largest(size: int, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each index below `size`, the largest of its values, or 0."""
    largest = np.zeros(size)
    np.maximum.at(largest, indices, values)
    return largest


def suspect_labels(report: Report) -> list[Suspect]:
    """The likeliest first. Each label and each unlabelled object is listed once."""
    # Less confident detections accuse no label, but they can speak for one.
    found = report.found[report.found.scores >= report.cut_off / 2]
    targets = report.targets
    pairs = neighbouring(found, targets, geometry.quad_intersection, any_class=True)
    i, j, shared = pairs.found, pairs.target, pairs.value
    found_area, target_area = found.areas[i], targets.areas[j]
    iou = shared / np.maximum(found_area + target_area - shared, 1e-30)
    same_class = found.labels[i] == targets.labels[j]
    nested = same_class & (shared > np.minimum(found_area, target_area) / 2)

    agree = same_class & (iou > 0.5)
    support = _largest(len(targets), j[agree], found.scores[i[agree]])
    settled = targets.ignore | (support > 0) & (support >= report.cut_off)
    # A second detection on a settled label, or on a part of it, is the detector's own mistake.
    explained = np.isin(np.arange(len(found)), i[agree | settled[j] & (nested | (iou > 0.3))])
    accusers = np.flatnonzero(~explained & (found.scores >= report.cut_off))

    # Each accuses the unsettled label that it overlaps most. With none, a label is missing.
    doubts = np.flatnonzero(~settled[j] & (nested | (iou > np.where(same_class, NEAR, 0.5))))
    doubts = doubts[np.lexsort((-iou[doubts], i[doubts]))]
    doubts = doubts[np.diff(i[doubts], prepend=-1) != 0]
    accused = np.full(len(found), -1)
    accused[i[doubts]] = j[doubts]

    strength = found.scores * (1 - _largest(len(found), i, iou))
    classes = report.detections[0].classes
    groups = [shapes.images * len(classes) + shapes.labels for shapes in (found, targets)]
    strength[~np.isin(*groups)] *= _WEIGHT_IF_ALONE
    margin = found.scores[i[doubts]] - support[j[doubts]]
    strength[i[doubts]] = margin * np.where(same_class[doubts], 1 - iou[doubts] ** 2, 1)
    accusers = accusers[np.argsort(-strength[accusers], kind="stable")]
    # One object may be detected as two classes.
    distinct = geometry.scene_nms(
        found.corners[accusers], strength[accusers], 0.5, found.images[accusers]
    )

    suspects, listed = [], set()
    everything = Detections(found.corners, found.scores, found.labels, classes)
    for index in accusers[distinct].tolist():
        target, image = accused[index], found.images[index]
        kind, row = MISSING, None
        if target >= 0:
            if target in listed:
                continue
            listed.add(target)
            kind = BADLY_PLACED if found.labels[index] == targets.labels[target] else WRONG_CLASS
            row = int(target - np.searchsorted(targets.images, image))
        detection = everything[index : index + 1]
        suspects.append(
            Suspect(kind, float(strength[index]), report.samples[image], detection, row)
        )
    return suspects


def suspects_csv(suspects: Sequence[Suspect]) -> str:
    columns = "kind", "strength", "image", "x", "y", "labelled", "detected", "score", "label_file"
    rows = [
        [rank, *(row[name] for name in columns), *np.ravel(row["corners"]).tolist()]
        for rank, row in enumerate(map(Suspect.as_json, suspects), 1)
    ]
    # Not x1, y1 and so on, which would make this table pass for labels.
    corners = [f"corner{number}_{axis}" for number in "1234" for axis in "xy"]
    return csv_text([["rank", *columns, *corners], *rows])
