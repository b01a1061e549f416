"""Brings the record of a run in an older workdir format up to today's."""

from typing import Any

# The settings that format 2 added, at the values that describe every run of format 1.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "augment": {"overhang": 0.0, "plain_finish": 0.0},
    "model": {"size": None, "stages": 4},
    "loss": {"iou_weight": 0.0},
    "train": {"accumulate": 1, "average": 0.0, "init": None, "profile": []},
}
# What made the `default` config of format 1 out of `retinanet`.
DEFAULT_IN_1 = ("model.backbone=resnet18", "loss.square_weight=1", "loss.box_code=vectors")


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    if record["format_version"] == 1:
        for section, added in _ADDED_IN_2.items():
            record["config"][section] |= added
            record["requested"][section] |= added
    return record
