"""Plans a new run: its settings, and the images that it trains and validates on."""

import dataclasses
import hashlib
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rotdet.data.records import Dataset, Sample, class_key
from rotdet.errors import InputError, unknown
from rotdet.images.identity import identities
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing, with_pixel_sizes
from rotdet.labels.fronts import require_fronts
from rotdet.labels.reading import read_dataset
from rotdet.labels.upright import marked_upright
from rotdet.settings.asked import Asked, without_code
from rotdet.settings.class_lists import named_labels
from rotdet.settings.hardware import Hardware
from rotdet.settings.resolving import resolve
from rotdet.settings.schema import CLASS_KEYS, DataSettings, named_classes
from rotdet.workdir import Run, open_model


class Split(NamedTuple):
    train: list[Sample]
    validation: list[Sample]
    origin: str  # Where the validation images come from, in words.


def read_data(asked: Asked) -> tuple[Asked, Dataset]:
    """The data set, and `asked` with its paths made absolute."""
    if not asked.paths:
        raise InputError("No data given. Pass --data DIR, or --config.data.path=DIR to launch.py.")
    dataset = read_dataset(asked.paths, asked.values.get("data.format"))
    paths = tuple(str(path.resolve()) for path in dataset.paths)
    absolute = {"data.path": paths if len(paths) > 1 else paths[0]}
    return asked._replace(user=asked.user | absolute), dataset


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


def _hold_out(
    samples: Sequence[Sample], seen: Collection[Sample], sizing: Sizing, data: DataSettings
) -> list[str]:
    """The names of images to validate on, if possible not those `seen` by the initial model."""
    most = min(math.ceil(len(samples) * data.validation_fraction), len(samples) - 1)
    remaining = np.zeros(max(sample.labels.max(initial=0) for sample in samples) + 1, int)
    for sample in samples:
        np.add.at(remaining, sample.labels[~sample.ignore], 1)
    totals, unseen = remaining.copy(), [sample for sample in samples if sample not in seen]
    held: list[Sample] = []
    for sample in _selection(unseen or samples, sizing, data.validation_megapixels):
        own = np.bincount(sample.labels[~sample.ignore], minlength=len(totals))
        # Training keeps at least half of every class.
        if len(held) < most and (remaining - own >= totals / 2).all():
            remaining -= own
            held.append(sample)
    return [] if (remaining == totals).all() else [sample.name for sample in held]


def plan_run(asked: Asked, dataset: Dataset, hardware: Hardware) -> Run:
    """A run that has not yet been given its images: see `with_images`."""
    initial = open_model(model)[0] if (model := asked.given.get("train.init")) else None
    split = asked.given.get("data.train_split") or dataset.training_split
    samples, classes = dataset.training_samples(split), list(dataset.classes)
    settings, sizing = resolve(asked, samples, hardware, initial.settings if initial else None)
    settings = settings.changed({"data.format": dataset.format, "data.train_split": split})
    if settings.model.options.get("heading"):
        require_fronts(samples, classes, dataset.path)
    for key in CLASS_KEYS:
        for name in named_classes(asked.given.get(key, "")):
            if class_key(name) not in map(class_key, classes):
                raise unknown(f"class in {key}", name, classes)
    seen = initial.trained_on(dataset) if initial else set()
    has_val = bool(_val_split(dataset, samples))
    return Run(
        settings,
        without_code(asked.given),
        classes,
        with_pixel_sizes(sizing, samples),
        Levels(settings.data.bands).fitted(samples),
        held_out=[] if has_val else _hold_out(samples, seen, sizing, settings.data),
        trained_images=initial.trained_images + identities(seen) if initial else [],
        tuned_images=[],
    )


def split_data(run: Run, dataset: Dataset) -> Split:
    """The images to train on and to score progress on. The test split is never among the latter."""
    data, dataset = run.settings.data, dataset.with_classes(run.classes)
    samples, held = dataset.training_samples(data.train_split), set(run.held_out)
    train = [sample for sample in samples if sample.name not in held]
    why = "there are too few to hold any out" if data.validation_fraction else "none is held out"
    choices = {
        "held out from training": [sample for sample in samples if sample.name in held],
        "of the val split": _val_split(dataset, samples),
        f"of the training images, as {why}": train,
    }
    origin, pool = next(c for c in choices.items() if any(not s.ignore.all() for s in c[1]))
    validation = _selection(pool, run.sizing, data.validation_megapixels)
    if data.angles == "learn":
        kept = named_labels(run.settings.augment.keep_upright, run.classes)
        train, validation = ([marked_upright(s, kept) for s in one] for one in (train, validation))
    return Split(train, validation, origin)


def with_images(run: Run, split: Split) -> Run:
    """The run, with these images added to those that it must not be scored on."""
    trained = sorted({*run.trained_images, *identities(split.train)})
    tuned = sorted(identities(split.validation))
    return dataclasses.replace(run, trained_images=trained, tuned_images=tuned)
