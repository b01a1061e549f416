"""Builds a detector from the "model" and "loss" settings of a run."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

from rotdet.detectors.anchor_free import AnchorFree
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.r3det import R3Det
from rotdet.detectors.regression import Regression, make_regression
from rotdet.detectors.retinanet import RetinaNet
from rotdet.detectors.rsdet2 import RSDet2
from rotdet.errors import InputError, unknown
from rotdet.losses.common import choose
from rotdet.models.backbones import BACKBONES
from rotdet.models.fpn import FPN, DeepFPN
from rotdet.models.heads import Towers

DETECTORS = {"retinanet": RetinaNet, "r3det": R3Det, "rsdet2": RSDet2, "anchor_free": AnchorFree}
_OWN_SETTINGS = ("refinements", "sample_corners", "proposals", "rois", "roi_samples")

_PAPERS_HEAD = {
    "width": 256,
    "tower_depth": 4,
    "tower_norm": False,
    "max_level": 7,
    "anchor_size": 4.0,
    "anchor_ratios": (1, 1 / 2, 2, 1 / 3, 3, 1 / 5, 5),
}
# The papers' head would cost three times as much as ResNet-18.
_LIGHT_HEAD = {
    "width": 64,
    "tower_depth": 2,
    "tower_norm": True,
    "max_level": 6,
    "anchor_size": 2.0,
    "anchor_ratios": (1, 1 / 2, 2, 1 / 4, 4),
}

# What RSDet-II changes in each of those.
_PAPERS_PROPOSER = {
    "max_level": 6,
    "anchor_size": 8.0,
    "anchor_ratios": (1, 1 / 2, 2, 1 / 4, 4, 1 / 6, 6),
    "rois": 512,
    "roi_samples": 2,
}
_LIGHT_PROPOSER = {"anchor_size": 4.0, "rois": 32, "roi_samples": 1}

_ANCHOR_FREE_HEAD = {
    "tower_depth": 2,
    "tower_norm": True,
    "anchor_size": 4.0,
    "anchor_scales": 1,
    "anchor_ratios": (1,),
}
SIZES: dict[str, dict[str, Any]] = {
    "nano": {"backbone": "light", "stages": 3, "width": 48},
    "small": {"backbone": "resnet18", "stages": 3, "width": 48},
    "medium": {"backbone": "resnet34", "stages": 4, "width": 128},
    "large": {"backbone": "resnet50", "stages": 4, "width": 192},
}


def _filled(model: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    return {key: chosen.get(key) if value is None else value for key, value in model.items()}


def fill_model_settings(model: Mapping[str, Any]) -> dict[str, Any]:
    """`model` with each unset value chosen to suit its backbone, and that to suit the device."""
    if model["name"] not in DETECTORS:
        raise unknown("model.name", model["name"], DETECTORS)
    if model["size"] and model["backbone"]:
        raise InputError("model.size and model.backbone are both set. Keep one of them.")
    if model["backbone"] is None:
        size = model["size"] or ("small" if jax.default_backend() == "cpu" else "large")
        model = _filled(model, choose("model.size", size, SIZES)) | {"size": None}
    if model["backbone"] not in BACKBONES:
        raise unknown("model.backbone", model["backbone"], BACKBONES)
    backbone = BACKBONES[model["backbone"]]
    weights = model["weights"] or ("imagenet" if backbone.hub_name else "none")
    if weights == "imagenet" and not backbone.hub_name:
        raise InputError(f"{model['backbone']} has no ImageNet weights. Set model.weights=none.")
    chosen = {
        **(_PAPERS_HEAD if backbone.heavy else _LIGHT_HEAD),
        "stages": 4,
        "min_level": 3,
        "anchor_scales": 3,
        "weights": weights,
        "frozen_norms": weights != "none",
        "frozen_stages": 2 if weights != "none" else 0,
    }
    if model["name"] == "rsdet2":
        if model["anchor_angles"]:
            raise InputError("rsdet2's proposals are upright. Leave model.anchor_angles empty.")
        chosen |= _PAPERS_PROPOSER if backbone.heavy else _LIGHT_PROPOSER
    if model["name"] == "anchor_free":
        chosen |= _ANCHOR_FREE_HEAD
    if model["anchor_angles"]:
        chosen["anchor_ratios"] = (1, 1 / 3, 3)
    model = _filled(model, chosen)
    if model["min_level"] > min(model["max_level"], model["stages"] + 1):
        raise InputError("model.min_level must be at most model.max_level, and model.stages + 1.")
    return model


def build_regression(loss: Mapping[str, Any]) -> Regression:
    options = {key: value for key, value in loss.items() if value is not None}
    name, function = options.pop("name"), options.pop("function", None)
    if isinstance(function, str):
        # A saved run holds only the name of a user's loss; decoding needs nothing more.
        return make_regression("iou", box_code=loss["box_code"])
    return make_regression(function or name, **options)


def build_detector(model: Mapping[str, Any], loss: Mapping[str, Any], classes: int) -> nn.Module:
    """A module that maps images, and in training their batch, to its list of `Stage`s."""
    dtype = model["dtype"] or ("float32" if jax.default_backend() == "cpu" else "bfloat16")
    detector, regression = DETECTORS[model["name"]], build_regression(loss)
    own = {key: model[key] for key in _OWN_SETTINGS if key in model}
    if detector is R3Det:
        first = model["first_loss"] and make_regression(
            model["first_loss"], model["first_loss_weight"]
        )
        own["first_regression"] = first or regression
    return detector(
        backbone=BACKBONES[model["backbone"]].make(
            frozen_norms=model["frozen_norms"], dtype=dtype, stages=model["stages"]
        ),
        neck=(DeepFPN if detector is AnchorFree else FPN)(
            model["width"], tuple(range(model["min_level"], model["max_level"] + 1))
        ),
        anchors=Anchors(
            model["anchor_size"],
            model["anchor_scales"],
            tuple(model["anchor_ratios"]),
            tuple(model["anchor_angles"]),
        ),
        regression=regression,
        classes=classes,
        towers=Towers(model["tower_depth"], model["tower_norm"]),
        **own,
    )
