"""Chooses the settings that a config leaves open, from the labels' statistics and the device."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rotdet import geometry
from rotdet.data.records import Sample
from rotdet.images.tiling import Sizing

_EPOCHS = 36
_FEWEST_STEPS = 1_000
_MOST_STEPS = {"cpu": 5_000, "accelerator": 100_000}
_CPU_BATCH_PIXELS = 8 * 160**2
_UPRIGHT_AGREEMENT = 0.5  # From 0, if objects point anywhere, to 1 if they all point one way.
_LEAST_TURN = 20.0
_UNBALANCED = 10  # The commonest class has this many times the objects of the rarest.
_THINNEST_AT_STRIDE_8 = 6


class Census(NamedTuple):
    """The objects that training learns from, at the scale at which the network sees them."""

    boxes: np.ndarray
    labels: np.ndarray
    images: int
    area: float

    @classmethod
    def of(cls, samples: Sequence[Sample], sizing: Sizing) -> "Census":
        scaled = [s.corners[~s.ignore] * sizing.scale_for(s.size or (1, 1)) for s in samples]
        return cls(
            geometry.from_points(np.concatenate(scaled)),
            np.concatenate([sample.labels[~sample.ignore] for sample in samples]),
            len(samples),
            sum(sizing.scaled_area(sample.size or (1, 1)) for sample in samples),
        )

    @property
    def diagonals(self) -> np.ndarray:
        return np.hypot(self.boxes[:, 2], self.boxes[:, 3])

    @property
    def lean(self) -> float | None:
        """Degrees from their upright within which 95% of long objects lie, if they have one.

        They have one if they agree on a direction, as lines of text or standing people do.
        """
        _, _, w, h, theta = self.boxes.T
        directions = np.exp(2j * theta[w > 1.3 * h])
        # A few objects agree by chance.
        chance = 2 / math.sqrt(len(directions) + 1)
        if len(directions) == 0 or abs(directions.mean()) <= max(_UPRIGHT_AGREEMENT, chance):
            return None
        leans = np.abs(np.angle(directions / directions.mean(), deg=True)) / 2
        return float(np.quantile(leans, 0.95).round())


def _fill(section: dict[str, Any], **chosen: Any) -> None:
    section |= {key: value for key, value in chosen.items() if section[key] is None}


def _crop_size(census: Census, sizing: Sizing, anchor_free: bool) -> int:
    """Small crops show more objects for the time. Most must fit whole; the largest may be cut."""
    needs = [1.4 * np.quantile(census.diagonals, 0.75)]
    if anchor_free:
        by_class = (census.diagonals[census.labels == label] for label in set(census.labels))
        # An accelerator needs large crops to be busy.
        needs += [128 if jax.default_backend() == "cpu" else 512, *map(np.median, by_class)]
    else:
        needs += [128, sizing.object_size * 2 / 3]
    return min(sizing.image_size, 32 * round(max(needs) / 32))


def fit_to_labels(config: dict[str, Any], census: Census, sizing: Sizing) -> None:
    """Settles crops, augmentation, balancing and the anchor-free detector's strides."""
    data, model, lean = config["data"], config["model"], census.lean
    counts = np.unique(census.labels, return_counts=True)[1]
    anchor_free = model["name"] == "anchor_free"
    _fill(data, crop_size=_crop_size(census, sizing, anchor_free))
    _fill(data, balance=bool(counts.max() >= _UNBALANCED * counts.min()))
    if lean is None:
        _fill(config["augment"], flip="both", rotate_degrees=180.0)
    else:
        # The few steep objects are too few to learn from, unless others are turned as far.
        _fill(config["augment"], flip="none", rotate_degrees=max(_LEAST_TURN, lean))
    if anchor_free:
        _fill(model, min_level=2 if np.median(census.boxes[:, 3]) < _THINNEST_AT_STRIDE_8 else 3)
        # The coarsest level has three to six cells across a crop.
        _fill(model, max_level=int(np.clip(math.log2(data["crop_size"] / 3), 5, 7)))


def fill_rates(train: dict[str, Any], model: dict[str, Any]) -> None:
    # Wider layers have smaller weights, and Muon's step does not shrink with them.
    _fill(train, learning_rate=0.2 / model["width"] if train["optimiser"] == "muon" else 1e-3)
    pretrained = model["weights"] != "none" and train["optimiser"] != "sgd"
    _fill(train, backbone_rate=0.04 if pretrained else 1.0)


def fill_length(train: dict[str, Any], census: Census, crop_size: int) -> None:
    """Settles the batch size, and with it the steps and a rate that is per image."""
    on_cpu = jax.default_backend() == "cpu"
    devices, parts = jax.device_count(), train["accumulate"]
    # A CPU gains nothing from a large batch, and learns more from more steps.
    each = math.ceil(np.clip(_CPU_BATCH_PIXELS // crop_size**2, 2, 8) / devices) if on_cpu else 8
    _fill(train, batch_size=devices * parts * math.ceil(each / parts))
    if train["rate_per_image"]:
        train["learning_rate"] *= train["batch_size"]
        train["rate_per_image"] = False
    if train["images"] and not train["minutes"]:
        _fill(train, steps=math.ceil(train["images"] / train["batch_size"]))
    if train["minutes"] is None:
        crops_per_epoch = max(census.images, min(len(census.boxes), census.area / crop_size**2))
        steps = round(_EPOCHS * crops_per_epoch / train["batch_size"], -2)
        most = _MOST_STEPS["cpu" if on_cpu else "accelerator"]
        _fill(train, steps=int(np.clip(steps, _FEWEST_STEPS, most)))
