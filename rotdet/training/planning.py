"""Settles a run before its first step: its images, their scale, and all that is left open."""

import contextlib
import copy
import dataclasses
import hashlib
import inspect
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rotdet.console import say
from rotdet.data.records import Dataset, Sample, require_images
from rotdet.detectors.assembly import fill_model_settings
from rotdet.errors import InputError
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing, choose_sizing
from rotdet.models.backbones import BACKBONES
from rotdet.training import fine_tuning, recipe
from rotdet.workdir import Run


class Split(NamedTuple):
    train: list[Sample]
    validation: list[Sample]
    origin: str  # Where the validation images come from, in words.


def _stored_name(function: Any) -> str:
    """A user's function by name and, so that an edit makes a different run, by its source."""
    name = getattr(function, "__name__", "function")
    with contextlib.suppress(OSError, TypeError):
        return f"{name} {hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:8]}"
    return name


def as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as they are stored, which is without code."""
    return json.loads(json.dumps(settings, default=_stored_name))


def _training_samples(dataset: Dataset, name: str | None) -> list[Sample]:
    name = name or next(
        (n for n in ("train", "trainval", "all", "unlisted") if n in dataset.splits), None
    )
    if name is None:
        raise InputError(
            f"{dataset.path}: has no train split, only {', '.join(dataset.splits)}. "
            "To train on one of those, name it with --set data.train_split=NAME."
        )
    samples, _ = require_images(dataset.split(name), dataset.path)
    if all(sample.ignore.all() for sample in samples):
        raise InputError(f"{dataset.path}: the images of {name} have no objects to learn from.")
    return samples


def _val_split(dataset: Dataset, train: Sequence[Sample]) -> list[Sample]:
    """The images of the data's own val split, if training does not use them."""
    seen = set(train)
    samples = [s for s in dataset.splits.get("val", ()) if s.image and s not in seen]
    return samples if any(not sample.ignore.all() for sample in samples) else []


def _selection(samples: Sequence[Sample], sizing: Sizing, megapixels: float) -> list[Sample]:
    """A fixed pseudo-random choice, within an area, that has objects to score."""
    shuffled = sorted(samples, key=lambda sample: hashlib.sha256(sample.name.encode()).digest())
    shuffled.insert(0, shuffled.pop(int(np.argmin([s.ignore.all() for s in shuffled]))))
    area = np.cumsum([sizing.scaled_area(sample.size or (1, 1)) for sample in shuffled])
    return shuffled[: max(1, int(np.sum(area <= megapixels * 1e6)))]


def _hold_out(samples: Sequence[Sample], sizing: Sizing, data: dict[str, Any]) -> list[str]:
    most = min(math.ceil(len(samples) * data["validation_fraction"]), len(samples) - 1)
    remaining = np.zeros(max(sample.labels.max(initial=0) for sample in samples) + 1, int)
    for sample in samples:
        np.add.at(remaining, sample.labels[~sample.ignore], 1)
    totals = remaining.copy()
    held: list[Sample] = []
    for sample in _selection(samples, sizing, data["validation_megapixels"]):
        own = np.bincount(sample.labels[~sample.ignore], minlength=len(totals))
        # Training keeps at least half of every class.
        if len(held) < most and (remaining - own >= totals / 2).all():
            remaining -= own
            held.append(sample)
    return [] if (remaining == totals).all() else [sample.name for sample in held]


def plan_run(settings: dict[str, Any], dataset: Dataset) -> Run:
    config = copy.deepcopy(settings)
    if config["train"]["init"]:
        fine_tuning.inherit_settings(config)
    config = as_json(config)
    data, train = config["data"], config["train"]
    samples = _training_samples(dataset, data["train_split"])
    if data["image_size"] is None:
        usual = np.median([max(sample.size or (0,)) for sample in samples])
        most = 800 if BACKBONES[fill_model_settings(config["model"])["backbone"]].heavy else 512
        data["image_size"] = int(np.clip(32 * math.ceil(usual / 32), 64, most))
    sizing = choose_sizing(samples, data["image_size"], data["resize"], data["scale"])
    data["resize"] = "fit" if sizing.fit_range else "tile"
    held_out = [] if _val_split(dataset, samples) else _hold_out(samples, sizing, data)
    census = recipe.Census.of(samples, sizing)
    recipe.fit_to_labels(config, census, sizing)
    config["model"] = fill_model_settings(config["model"])
    recipe.fill_rates(train, config["model"])
    recipe.fill_length(train, census, data["crop_size"])
    levels = Levels(tuple(map(int, data["bands"]))).fitted(samples)
    run = Run(
        as_json(config), as_json(settings), list(dataset.classes), sizing, levels, held_out, []
    )
    validation = split_data(run, dataset).validation
    return dataclasses.replace(run, validated_on=[sample.identity for sample in validation])


def split_data(run: Run, dataset: Dataset) -> Split:
    """The images to train on and to score progress on. The test split is never among the latter."""
    data = run.config["data"]
    samples, held = _training_samples(dataset, data["train_split"]), set(run.held_out)
    train = [sample for sample in samples if sample.name not in held]
    choices = {
        "held out from training": [sample for sample in samples if sample.name in held],
        "of the val split": _val_split(dataset, samples),
        "of the training images, as there are too few to hold any out": train,
    }
    origin, pool = next(c for c in choices.items() if any(not s.ignore.all() for s in c[1]))
    return Split(train, _selection(pool, run.sizing, data["validation_megapixels"]), origin)


def describe(run: Run, split: Split) -> None:
    data, model, loss, train = (run.config[key] for key in ("data", "model", "loss", "train"))
    augment = run.config["augment"]
    objects = sum(int((~sample.ignore).sum()) for sample in split.train)
    names = ", ".join(run.classes[:15]) + (", ..." if len(run.classes) > 15 else "")
    scale = (
        f"fitted to {data['image_size']} px"
        if run.sizing.fit_range
        else f"tiled at scale {data['scale']:g}"
    )
    limits = [f"{train[unit]:g} {unit}" for unit in ("steps", "minutes") if train[unit]]
    say(f"Data:  {len(split.train)} images, {objects} objects; classes: {names}")
    say(f"       {scale}, in crops of {data['crop_size']} px")
    turns = (
        f"turns of up to {augment['rotate_degrees']:g} degrees"
        if augment["rotate_probability"]
        else "no turns"
    )
    say(f"       {turns}, flips: {augment['flip']}" + ", classes balanced" * data["balance"])
    say(f"       validation on {len(split.validation)} {split.origin}")
    network = f"{model['name']} on {model['backbone']} (weights: {model['weights']})"
    strides = f"strides {2 ** model['min_level']} to {2 ** model['max_level']}"
    say(f"Model: {network}, {strides}, loss {loss['function'] or loss['name']}")
    devices = f"{jax.device_count()} {jax.default_backend()}"
    devices += f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
    say(f"Run:   {' or '.join(limits)}, batches of {train['batch_size']}, devices: {devices}")
