"""Every setting, with its type, default and limits. `Settings` holds a run's values, with no gaps.

A setting without a default is chosen for each run, in `choices.py`. Detectors and losses list
their further options themselves.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rotdet.options import Option, parsed


def _setting(*arguments: Any, **keywords: Any) -> Any:
    return dataclasses.field(metadata={"option": Option(*arguments, **keywords)})


@dataclasses.dataclass(frozen=True)
class DataSettings:
    path: str | tuple[str, ...] = _setting(object, "", free=True)  # Data is checked by content.
    format: str = _setting(str)
    train_split: str = _setting(str)
    image_size: int = _setting(int, low=32, high=8192)
    resize: str = _setting(str, "auto", choices=("auto", "fit", "tile"))
    scale: float = _setting(float, 1.0, 0.01, 16)
    short_side: int = _setting(int, 0, 0, 8192)  # 0 keeps a fitted image's proportions.
    crop_size: int = _setting(int, low=32, high=8192)
    tile_size: int = _setting(int, 0, 0, 8192)  # In prediction. 0 fits it to the objects.
    bands: tuple[int, ...] = _setting(tuple, (), 1, items=int)
    angles: str = _setting(str, "given", choices=("given", "learn"))
    balance: bool = _setting(bool)
    skip_empty: bool = _setting(bool, False)
    learn_ignored: bool = _setting(bool, False)
    validation_fraction: float = _setting(float, 0.1, 0, 0.5)
    validation_megapixels: float = _setting(float, 32.0, 0)
    cache: str = _setting(str, free=True)  # Empty for rotdet's own cache.
    workers: int = _setting(int, -1, -1, 1024, free=True)  # -1 leaves it to each host.


@dataclasses.dataclass(frozen=True)
class AugmentSettings:
    flip: str = _setting(str, choices=("none", "horizontal", "both"))
    rotate_probability: float = _setting(float, 0.5, 0, 1)
    rotate_degrees: float = _setting(float, low=0, high=360)
    rotate_step: float = _setting(float, 0.0, 0, 360)
    keep_upright: str = _setting(str, "")
    shrink_turned: bool = _setting(bool, False)
    grey_probability: float = _setting(float, 0.0, 0, 1)
    keep_colour: str = _setting(str, "")
    zoom: tuple[float, ...] = _setting(tuple, (0.8, 1.25), 0.01, 100)
    brightness: float = _setting(float, 0.2, 0, 10)
    overhang: float = _setting(float, 0.0, 0, 0.5)
    plain_finish: float = _setting(float, 0.0, 0, 1)


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    name: str = _setting(str)
    backbone: str = _setting(str)
    stages: int = _setting(int, low=2, high=4)
    weights: str = _setting(str)
    mean_colour: tuple[float, ...] = _setting(tuple, (), 0, 255)  # Empty for ImageNet's.
    frozen_norms: bool = _setting(bool)
    frozen_stages: int = _setting(int, low=0, high=5)
    width: int = _setting(int, low=1, high=4096)
    pyramid: str = _setting(
        str, "nearest_sum", choices=("nearest_sum", "bilinear_mean", "from_backbone")
    )
    tower_depth: int = _setting(int, low=0, high=64)
    tower_norm: bool = _setting(bool)
    min_level: int = _setting(int, low=2, high=5)
    max_level: int = _setting(int, low=3, high=8)
    anchor_size: float = _setting(float, low=0.1, high=64)
    anchor_scales: int = _setting(int, low=1, high=16)
    anchor_ratios: tuple[float, ...] = _setting(tuple, low=1e-3, high=1e3)
    anchor_angles: tuple[float, ...] = _setting(tuple, (), -360, 360)
    anchor_offset: float = _setting(float, 0.5, 0, 1)
    anchor_convention: str = _setting(str, "", choices=("", "oc", "le90", "le135"))
    assignment: str = _setting(str | Callable)  # A function is saved by its name.
    force_matches: bool = _setting(bool, True)
    nms_iou: float = _setting(float, 0.1, 0, 1)
    class_nms: str = _setting(str, "")  # Such as "harbor:0.0001,ship:0.2".
    dtype: str = _setting(str, choices=("float32", "bfloat16", "float16"), free=True)
    options: Mapping[str, Any] = dataclasses.field(kw_only=True)  # Those of this detector.


@dataclasses.dataclass(frozen=True)
class LossSettings:
    name: str = _setting(str, "kld")
    function: str = _setting(Callable)  # Saved by its name, and empty for a built-in loss.
    weight: float = _setting(float, low=0)
    options: Mapping[str, Any] = dataclasses.field(kw_only=True)  # Those of this loss.


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    steps: int = _setting(int, low=1)  # 0 if only the minutes end the run.
    minutes: float = _setting(float, low=1e-3)  # 0 if only the steps do.
    batch_size: int = _setting(int, low=1, high=1 << 16)
    accumulate: int = _setting(int, 1, 1, 1 << 16, free=True)
    init: str = _setting(str)
    optimiser: str = _setting(str, "muon", choices=("muon", "adamw", "sgd"))
    learning_rate: float = _setting(float, low=0)
    backbone_rate: float = _setting(float, low=0)
    widest_muon: int = _setting(int, low=0)
    momentum: float = _setting(float, 0.9, 0, 0.9999)
    weight_decay: float = _setting(float, 0.05, 0)
    clip_norm: float = _setting(float, 10.0, 1e-9)
    clip_each: bool = _setting(bool, False)
    normalise: str = _setting(str, "batch", choices=("batch", "image"))
    sum_boxes: bool = _setting(bool, False)
    warmup: float = _setting(float, 0.05, 0, 1)
    schedule: str = _setting(str, "cosine", choices=("cosine", "step"))
    average: float = _setting(float, 0.0, 0, 1)
    checkpoint_every: int = _setting(int, low=1, free=True)  # 0 to go by their cost instead.
    log_every: int = _setting(int, 10, 1, free=True)
    validations: int = _setting(int, 3, 1, 10_000, free=True)
    profile: tuple[int, ...] = _setting(tuple, (), 1, items=int, free=True)


_SECTIONS: dict[str, Any] = {
    "data": DataSettings,
    "augment": AugmentSettings,
    "model": ModelSettings,
    "loss": LossSettings,
    "train": TrainSettings,
}
OPEN_SECTIONS = ("model", "loss")  # A detector or a loss adds its own options to these.

SAVED = {"seed": Option(int, 0, 0, 2**31 - 1)} | {
    f"{name}.{field.name}": field.metadata["option"]
    for name, section in _SECTIONS.items()
    for field in dataclasses.fields(section)
    if field.metadata
}
# Other ways to give model.backbone, train.steps, train.learning_rate and train.warmup.
SHORTHANDS = {
    "model.size": Option(str),
    "train.images": Option(int, low=1),
    "train.rate_per_image": Option(bool, False),
    "train.base_batch": Option(int, 0, 0, 1 << 16),
    "train.least_warmup_steps": Option(int, 0, 0),
}
OPTIONS = SAVED | SHORTHANDS
CLASS_KEYS = ("augment.keep_colour", "augment.keep_upright", "model.class_nms")  # They name some.
HOST_KEYS = ("data.path", "data.cache", "data.workers")  # Each host may have its own.
FREE_KEYS = frozenset(key for key, option in OPTIONS.items() if option.free)


def named_classes(text: str) -> list[str]:
    """The names in a value of one of the `CLASS_KEYS`."""
    return [name for part in text.split(",") if (name := part.partition(":")[0].strip())]


def class_thresholds(text: str) -> dict[str, float]:
    """The value of model.class_nms, by class name."""
    pairs = (part.partition(":") for part in text.split(",") if part.strip())
    return {
        name.strip(): Option(float, low=0, high=1).checked(
            f"model.class_nms (CLASS:IOU) for {name.strip()}", parsed(iou.strip())
        )
        for name, _, iou in pairs
    }


def section(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values of one section, without its name in their keys."""
    return {k.partition(".")[2]: value for k, value in values.items() if k.startswith(f"{name}.")}


def own_options(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values in a section that belong to its detector or loss."""
    return {k: value for k, value in section(values, name).items() if f"{name}.{k}" not in OPTIONS}


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values by section, as a config has them."""
    return {"seed": values["seed"]} | {name: section(values, name) for name in _SECTIONS}


def flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `nested`."""
    values: dict[str, Any] = {}
    for name, content in config.items():
        inner = name in _SECTIONS and isinstance(content, dict)
        values |= {f"{name}.{k}": v for k, v in content.items()} if inner else {name: content}
    return values


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int
    data: DataSettings
    augment: AugmentSettings
    model: ModelSettings
    loss: LossSettings
    train: TrainSettings

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Settings":
        """From values by their full keys, such as "loss.name". Every saved key must be there."""
        saved = {key: values[key] for key in SAVED}
        fields = nested({k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()})
        for name in OPEN_SECTIONS:
            fields[name]["options"] = own_options(values, name)
        return cls(saved["seed"], *(kind(**fields[name]) for name, kind in _SECTIONS.items()))

    def values(self) -> dict[str, Any]:
        """Every value by its full key."""
        fields = dataclasses.asdict(self)
        for name in OPEN_SECTIONS:
            fields[name] |= fields[name].pop("options")
        return flattened(fields)

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        return Settings.of(self.values() | dict(changes))
