"""Values for the settings that are left open, from the labels and the hardware.

Each function adds to `values`, by full keys, and changes nothing that the user has set.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rotdet.data.records import Sample
from rotdet.detectors.loss_types import LOSSES
from rotdet.detectors.network import DetectorType, Facts
from rotdet.errors import InputError
from rotdet.images.tiling import Sizing, choose_sizing, needs_tiles, thin_share
from rotdet.labels.fronts import may_be_mirrored
from rotdet.losses.common import choose
from rotdet.models.backbones import BACKBONES, SIZES
from rotdet.settings.hardware import Hardware
from rotdet.settings.schema import own_options, section
from rotdet.settings.statistics import LabelStatistics

Values = dict[str, Any]

_PASSES = 36  # Over the data.
_FEWEST_STEPS = 1_000
_MOST_CPU_STEPS, _MOST_STEPS = 5_000, 100_000
_CPU_BATCH_PIXELS = 8 * 160**2
_ACCELERATOR_BATCH = 8
_MOST_RATE_GROWTH = 4
_LONGEST_WARMUP = 0.5  # The share of a run that train.least_warmup_steps may claim.
_LARGE_GPU_GIGABYTES = 24
_USUAL_MINUTES, _COMPILING_MINUTES = 10, 1.5
_MEDIUM_WORK, _LARGE_WORK = 120, 600
# The logarithm of the work, and the pixels across that all but a quarter of the objects then get.
_THICKNESS_BY_WORK = np.log([_USUAL_MINUTES, 60, _LARGE_WORK]), (11, 14, 20)
_FITTED_SIDES = 256, 1024
_LEAST_TURN = 20.0
_ALWAYS_TURNED = {"augment.rotate_probability": 1.0, "augment.plain_finish": 0.0}
_UNBALANCED = 10  # The commonest class has this many times the objects of the rarest.


def _fill(values: Values, name: str, **chosen: Any) -> None:
    for key, value in chosen.items():
        values.setdefault(f"{name}.{key}", value)


def _prefer(values: Values, given: Values, wanted: Values) -> None:
    """Overrules defaults and earlier choices, but not the user."""
    values |= {key: value for key, value in wanted.items() if key not in given}


def _work(values: Values, hardware: Hardware) -> float:
    """Roughly how much training the run allows, in minutes of a laptop's two cores."""
    if hardware.platform == "cpu":
        return values.get("train.minutes", _USUAL_MINUTES)
    if hardware.dtype == "float32":  # A GPU as old as a T4.
        speed = 8
    elif hardware.platform == "gpu" and hardware.gigabytes < _LARGE_GPU_GIGABYTES:
        speed = 40
    else:
        speed = 200
    minutes = values.get("train.minutes", _USUAL_MINUTES) - _COMPILING_MINUTES
    return speed * hardware.devices * minutes


def choose_backbone(values: Values, hardware: Hardware) -> None:
    work = _work(values, hardware)
    size = "small" if work < _MEDIUM_WORK else "medium" if work < _LARGE_WORK else "large"
    _fill(values, "model", backbone=SIZES[size], dtype=hardware.dtype)
    name = values["model.backbone"]
    hub_name = choose("model.backbone", name, BACKBONES).hub_name
    _fill(values, "model", weights="imagenet" if hub_name else "none")
    if values["model.weights"] == "imagenet" and not hub_name:
        raise InputError(f"{name} has no ImageNet weights. Set model.weights=none.")
    pretrained = values["model.weights"] != "none"
    _fill(values, "model", frozen_norms=pretrained, frozen_stages=2 if pretrained else 0)


def choose_scale(
    values: Values, samples: Sequence[Sample], detector: DetectorType, hardware: Hardware
) -> Sizing:
    usual = float(np.median([max(sample.size or (0,)) for sample in samples]))
    side = min(usual, 800 if BACKBONES[values["model.backbone"]].heavy else 512)
    if detector.scales_to_objects and values["data.resize"] != "tile":
        # Small images train fast, and the time that is left is best spent on finer detail.
        thickness = np.interp(np.log(max(_work(values, hardware), 1)), *_THICKNESS_BY_WORK)
        thin = thin_share(samples)
        needed = thickness / max(thin, 1e-9)
        fitted = min(usual, float(np.clip(needed, *_FITTED_SIDES)))
        if values["data.resize"] == "fit" or not needs_tiles(usual, thin, fitted):
            side = fitted
    _fill(values, "data", image_size=max(64, 32 * math.ceil(side / 32)))
    data = section(values, "data")
    sizing = choose_sizing(samples, data["image_size"], data["resize"], data["scale"])
    values["data.resize"] = "fit" if sizing.fit_range else "tile"
    return dataclasses.replace(sizing, short_side=data["short_side"], tile_size=data["tile_size"])


def choose_crops(
    values: Values, labels: LabelStatistics, sizing: Sizing, detector: DetectorType, on_cpu: bool
) -> None:
    """Small crops show more objects for the time. Most must fit whole; the largest may be cut."""
    needs = [128, 1.4 * np.quantile(labels.diagonals, 0.75)]
    if detector.learns_cut_objects:
        needs += [np.median(labels.diagonals[labels.labels == one]) for one in set(labels.labels)]
        needs.append(128 if on_cpu else 512)  # An accelerator needs large crops to be busy.
    else:
        needs.append(sizing.object_size * 2 / 3)
    _fill(values, "data", crop_size=min(sizing.image_size, 32 * round(max(needs) / 32)))
    counts = np.unique(labels.labels, return_counts=True)[1]
    _fill(values, "data", balance=bool(counts.max() >= _UNBALANCED * counts.min()))
    if (lean := labels.lean) is None:
        _fill(values, "augment", flip="both", rotate_degrees=180.0)
    else:
        # The few steep objects are too few to learn from, unless others are turned as far.
        _fill(values, "augment", flip="none", rotate_degrees=max(_LEAST_TURN, lean))


def choose_for_learnt_angles(values: Values, given: Values) -> None:
    """A label must lie at any angle equally often, or the network would learn its usual one."""
    degrees = max(45.0, values["augment.rotate_degrees"])
    _prefer(values, given, _ALWAYS_TURNED | {"augment.rotate_degrees": degrees})


def choose_for_heading(values: Values, given: Values, samples: Sequence[Sample]) -> None:
    """Text and the like are not mirrored. If it lies every way, turns make up for the flips."""
    if may_be_mirrored(samples):
        return
    _prefer(values, given, {"augment.flip": "none"})
    if values["augment.rotate_degrees"] >= 180:
        _prefer(values, given, _ALWAYS_TURNED)  # Or the images' fronts could be learned by heart.


def choose_head(values: Values, labels: LabelStatistics, detector: DetectorType) -> None:
    heavy = BACKBONES[values["model.backbone"]].heavy
    loss = None if values["loss.function"] else LOSSES[values["loss.name"]]
    quads = bool(loss and loss.regression(1, own_options(values, "loss")).quads)
    facts = Facts(heavy, values["data.crop_size"], float(np.median(labels.boxes[:, 3])), quads)
    _fill(
        values,
        "model",
        **{"assignment": "overlap"} | detector.choose(section(values, "model"), facts),
    )


def choose_length(values: Values, labels: LabelStatistics, hardware: Hardware) -> float:
    """Settles the batch and the steps. Returns the batch as a multiple of one device's usual."""
    on_cpu, crop_area = hardware.platform == "cpu", values["data.crop_size"] ** 2
    crops = _PASSES * max(labels.images, min(len(labels.boxes), labels.area / crop_area))
    if on_cpu:  # It gains nothing from a large batch, and learns more from more steps.
        usual = wanted = int(np.clip(_CPU_BATCH_PIXELS // crop_area, 2, 8))
    else:  # On little data, a larger batch would leave too few steps.
        usual = _ACCELERATOR_BATCH
        wanted = int(np.clip(crops / _FEWEST_STEPS // usual, 1, hardware.devices)) * usual
    wanted = values["train.base_batch"] or wanted
    unit = hardware.devices * values["train.accumulate"]
    _fill(values, "train", batch_size=unit * math.ceil(wanted / unit))
    batch = values["train.batch_size"]
    if "train.minutes" in values:
        steps = 0
    elif "train.images" in values:
        steps = math.ceil(values["train.images"] / batch)
    else:
        fewest = _FEWEST_STEPS / math.sqrt(max(1, batch / usual))
        most = _MOST_CPU_STEPS if on_cpu else _MOST_STEPS
        steps = int(np.clip(round(crops / batch, -2), fewest, most))
    _fill(values, "train", steps=steps, minutes=0.0)
    return batch / usual


def choose_rates(values: Values, batch_growth: float) -> None:
    optimiser = values["train.optimiser"]
    # Wider layers have smaller weights, and Muon's step does not shrink with them.
    rate = 0.2 / values["model.width"] if optimiser == "muon" else 1e-3
    given, batch = values.get("train.learning_rate", rate), values["train.batch_size"]
    if values["train.rate_per_image"]:
        values["train.learning_rate"] = given * batch
    elif base := values["train.base_batch"]:
        values["train.learning_rate"] = given * min(batch / base, _MOST_RATE_GROWTH)
    if steps := values["train.steps"]:
        least = min(values["train.least_warmup_steps"] / steps, _LONGEST_WARMUP)
        values["train.warmup"] = max(values["train.warmup"], least)
    # Muon's and Adam's steps have a fixed size, and their noise falls with the batch's root.
    growth = float(np.clip(math.sqrt(batch_growth), 1, _MOST_RATE_GROWTH))
    slower = values["model.weights"] != "none" and optimiser != "sgd"
    backbone = BACKBONES[values["model.backbone"]]
    _fill(values, "train", learning_rate=rate * growth, widest_muon=backbone.widest_muon)
    _fill(values, "train", backbone_rate=backbone.rate if slower else 1.0)
