"""The rows of the papers' tables, each as a built-in config with overrides."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_DOTA_NMS = {
    0.0001: "harbor bridge",
    0.05: "container-crane",
    0.1: "large-vehicle roundabout swimming-pool helipad",
    0.2: "small-vehicle ship storage-tank helicopter",
}
_CLASS_NMS = ",".join(f"{name}:{iou}" for iou, names in _DOTA_NMS.items() for name in names.split())


def _whole(short: int, long: int) -> str:
    return f"data.resize=fit data.short_side={short} data.image_size={long} data.crop_size={long}"


# What the rows of configs/published.csv are made of. docs/published.md explains them.
RECIPES = {
    "authors": (
        "model.backbone=resnet50d model.frozen_stages=1 model.pyramid=bilinear_mean "
        "model.force_matches=false model.nms_iou=0.3 train.optimiser=sgd train.schedule=step "
        "train.weight_decay=1e-4 train.clip_each=true train.normalise=image "
        "train.least_warmup_steps=500 data.skip_empty=true augment.flip=none "
        "augment.rotate_probability=0 augment.shrink_turned=true augment.zoom=1,1 "
        "augment.brightness=0"
    ),
    "dota": (
        "data.resize=tile data.scale=1.3333 data.image_size=800 data.crop_size=800 "
        "data.tile_size=800 data.train_split=trainval data.validation_fraction=0 "
        f"data.learn_ignored=true model.class_nms={_CLASS_NMS} augment.keep_colour=swimming-pool "
        "augment.keep_upright=storage-tank,roundabout,airport"
    ),
    "hrsc2016": f"{_whole(512, 512)} data.train_split=trainval data.validation_fraction=0",
    "icdar2015": f"{_whole(800, 1000)} model.nms_iou=0.1",
    "msra-td500": _whole(800, 1000),
    "ucas-aod": _whole(800, 1500),
    "R": "augment.rotate_probability=0.6 augment.rotate_degrees=90 augment.rotate_step=15",
    "F": "augment.flip=horizontal",
    "FF": "augment.flip=both",
    "G": "augment.grey_probability=0.3",
    "balanced": "data.balance=true",
    "multi-scale": "augment.zoom=0.5625,1.5",
    **{
        name: f"loss.name={name}"
        for name in ("smooth_l1", "iou_smooth_l1", "modulated", "smooth_l1_quad", "modulated_quad")
    },
    "ril": "loss.name=ril",
    "csl": "loss.name=csl",
    "dcl": "loss.name=dcl loss.angle_aware=true",
    "gwd": "loss.name=gwd loss.f=sqrt loss.tau=2 loss.weight=1",
    # The authors' KLD has a term for each pair of positives, so it grows with their number.
    "kld": "loss.name=kld loss.f=sqrt loss.tau=2 loss.weight=0.05 train.sum_boxes=true",
    "log": "loss.f=log1p loss.tau=1",
    "smooth-first": "model.first_loss=smooth_l1",
    "joint": "model.joint_boxes=true",
    "convolved": "model.refinement=convolved",
}
# How the papers score each data set. A recipe's first word names it.
_PROTOCOLS = {
    "dota": "dota",
    "hrsc2016": "dota",
    "icdar2015": "icdar",
    "msra-td500": "icdar",
    "ucas-aod": "area",
}


class Row(NamedTuple):
    config: str
    settings: list[str]
    data: str
    published: str
    ours: str  # What rotdet has scored, if the row has been run.

    @property
    def protocol(self) -> str:
        return _PROTOCOLS[self.data]


def figures(text: str) -> dict[str, float]:
    """Those of `Row.published` or `Row.ours`, such as "AP50 87.45; AP75 72.39", by name."""
    pairs = (part.rsplit(maxsplit=1) for part in text.split(";") if part)
    return {name.strip(): float(value) for name, value in pairs}


def _row(columns: Mapping[str, str]) -> Row:
    words = columns["recipe"].split()
    warmup = int(columns["warmup_steps"]) * int(columns["batch"]) / int(columns["images"])
    settings = [
        *" ".join(RECIPES.get(word, word) for word in ["authors", *words]).split(),
        f"train.learning_rate={columns['rate']}",
        f"train.base_batch={columns['batch']}",
        f"train.images={columns['images']}",
        f"train.warmup={warmup}",
    ]
    return Row(columns["config"], settings, words[0], columns["published"], columns["ours"])


def published_rows(table: Path) -> dict[str, Row]:
    """Each row by name. Its recipe is a list of `RECIPES` and of plain KEY=VALUE settings."""
    with table.open(encoding="utf-8", newline="") as stream:
        return {columns["name"]: _row(columns) for columns in csv.DictReader(stream)}
