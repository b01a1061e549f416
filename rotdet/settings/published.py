"""The rows of the papers' tables, each as a built-in config with overrides."""

import csv
from pathlib import Path
from typing import NamedTuple

_LONG, _SHORT = (f"train.images={13 * period}" for period in (54_000, 10_000))

# What the rows of configs/published.csv are made of. docs/published.md explains them.
RECIPES = {
    "authors": (
        "model.backbone=resnet50d model.nms_iou=0.3 train.optimiser=sgd train.schedule=step "
        "train.learning_rate=5e-4 train.rate_per_image=true train.weight_decay=1e-4 "
        "train.warmup=0.01 augment.flip=none augment.rotate_probability=0 augment.zoom=1,1 "
        "augment.brightness=0"
    ),
    "dota": (
        "data.resize=tile data.scale=1.3333 data.image_size=800 data.crop_size=800 "
        f"data.train_split=trainval {_LONG} "
        "augment.keep_colour=swimming-pool"
    ),
    "hrsc2016": (
        f"data.resize=fit data.image_size=512 data.crop_size=512 data.train_split=trainval {_SHORT}"
    ),
    "text": f"data.resize=fit data.image_size=1000 data.crop_size=1000 {_SHORT}",
    "ucas-aod": f"data.resize=fit data.image_size=1500 data.crop_size=1500 {_SHORT}",
    "R": "augment.rotate_probability=0.6 augment.rotate_degrees=90 augment.rotate_step=15",
    "F": "augment.flip=horizontal",
    "FF": "augment.flip=both",
    "G": "augment.grey_probability=0.3",
    "balanced": "data.balance=true",
    "multi-scale": "augment.zoom=0.5625,1.5",
    "smooth_l1": "loss.name=smooth_l1 loss.weight=0.2",
    "iou_smooth_l1": "loss.name=iou_smooth_l1 loss.weight=0.2",
    "modulated": "loss.name=modulated loss.weight=0.2",
    "csl": "loss.name=csl",
    "dcl": "loss.name=dcl loss.angle_aware=true",
    **{
        name: f"loss.name={name} train.learning_rate=1e-3"
        for name in ("gwd", "kld", "smooth_l1_quad", "modulated_quad", "ril")
    },
    "smooth-first": "model.first_loss=smooth_l1 model.first_loss_weight=0.2",
}


class Row(NamedTuple):
    config: str
    settings: list[str]
    published: str


def published_rows(table: Path) -> dict[str, Row]:
    """Each row by name. Its recipe is a list of `RECIPES` and of plain KEY=VALUE settings."""
    with table.open(encoding="utf-8", newline="") as stream:
        return {
            row["name"]: Row(
                row["config"],
                " ".join(
                    RECIPES.get(word, word) for word in ["authors", *row["recipe"].split()]
                ).split(),
                row["published"],
            )
            for row in csv.DictReader(stream)
        }
