"""Loads config files, applies overrides and checks the result."""

import ast
import difflib
import math
import os
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rotdet.errors import InputError, unknown
from rotdet.training.published import published_rows

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel; beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_RANGES = {
    "seed": (0, 2**31 - 1),
    "data.image_size": (32, 8192),
    "data.crop_size": (32, 8192),
    "data.scale": (0.01, 16),
    "data.validation_fraction": (0, 0.5),
    "augment.rotate_probability": (0, 1),
    "augment.grey_probability": (0, 1),
    "augment.overhang": (0, 0.5),
    "augment.plain_finish": (0, 1),
    "model.width": (1, 4096),
    "model.min_level": (2, 5),
    "model.max_level": (3, 8),
    "model.anchor_size": (0.1, 64),
    "model.anchor_scales": (1, 16),
    "model.refinements": (1, 4),
    "model.proposals": (1, 20_000),
    "model.rois": (4, 4096),
    "model.roi_samples": (1, 4),
    "train.images": (1, math.inf),
    "model.nms_iou": (0, 1),
    "loss.bins": (2, 4096),
    "loss.radius": (1e-3, math.inf),
    "train.steps": (1, math.inf),
    "train.minutes": (1e-3, math.inf),
    "train.batch_size": (1, 1 << 16),
    "train.learning_rate": (0, math.inf),
    "train.accumulate": (1, 1 << 16),
    "train.average": (0, 1),
    "model.stages": (2, 4),
    "train.warmup": (0, 1),
    "train.checkpoint_every": (1, math.inf),
    "train.log_every": (1, math.inf),
    "train.validations": (1, 10_000),
}


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict | ConfigDict):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    words = {"true": True, "false": False, "none": None, "": ()}
    value = words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    if kind is tuple and value is not None:
        value = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not all(isinstance(item, int | float) for item in value):
            raise ValueError(text)
    return int(value) if kind is int and isinstance(value, float) and value.is_integer() else value


def apply_override(config: ConfigDict, setting: str) -> None:
    """Applies one `KEY=VALUE`."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"{setting!r} is not a setting. Write KEY=VALUE, such as loss.name=gwd.")
    if key not in flatten(config):
        raise unknown("config key", key, flatten(config))
    *parents, leaf = key.split(".")
    section = config[".".join(parents)] if parents else config
    kind = section.get_type(leaf)
    try:
        section[leaf] = _parse(text, kind)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}
        wanted[tuple] = "numbers with commas between them"
        needs = wanted.get(kind, "a value set in a config file")
        raise InputError(f"{key} needs {needs}, not {text!r}.") from None


def load_config(
    name_or_file: str | os.PathLike[str] = "default", overrides: Iterable[str] = ()
) -> ConfigDict:
    """A built-in config, a published row or a file's `get_config()`, with KEY=VALUE overrides."""
    built_in = {path.stem: path for path in sorted(CONFIGS.glob("*.py"))}
    path = built_in.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        rows = published_rows(CONFIGS / "published.csv")
        if row := rows.get(str(name_or_file)):
            return load_config(row.config, [*row.settings, *overrides])
        near = difflib.get_close_matches(str(name_or_file), rows, n=3)
        raise unknown("config name or file", str(name_or_file), [*built_in, *near])
    if path.suffix != ".py" or "get_config" not in (names := runpy.run_path(str(path))):
        raise InputError(f"{path}: a config is a Python file that defines get_config().")
    config = names["get_config"]()
    for setting in overrides:
        apply_override(config, setting)
    return config


def own_config(detector: str) -> ConfigDict:
    """The built-in config of a `model.name`, which has all the keys that the detector reads."""
    names = {"r3det": "r3det", "rsdet2": "rsdet2", "anchor_free": "default"}
    return load_config(names.get(detector, "retinanet"))


def checked_settings(config: ConfigDict) -> dict[str, Any]:
    """The config as plain dictionaries, once it is right. Absent keys take their defaults."""
    settings = own_config(flatten(config).get("model.name", "")).to_dict()
    known = flatten(settings)
    for key, value in flatten(config).items():
        if key not in known:
            raise unknown("config key", key, known)
        section, _, leaf = key.rpartition(".")
        (settings[section] if section else settings)[leaf] = value
    given = flatten(settings)
    for key, (low, high) in _RANGES.items():
        if given.get(key) is not None and not low <= given[key] <= high:
            limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{key} is {given[key]}; it must be {limits}.")
    open_in_default = {key for key, value in flatten(load_config()).items() if value is None}
    for key, value in given.items():
        if value is None and known[key] is not None and key not in open_in_default:
            raise InputError(f"{key} needs a value, such as {known[key]!r}.")
    if not given["data.path"]:
        raise InputError("No data given. Pass --data DIR, or --config.data.path=DIR to launch.py.")
    if given["loss.function"] and given["loss.name"] not in ("kld", known["loss.name"]):
        raise InputError("loss.name and loss.function are both set. Keep one of them.")
    window = given["train.profile"]
    if window and not (len(window) == 2 and 1 <= window[0] <= window[1]):
        raise InputError(f"train.profile is {window}; give a first and a last step, such as 20,25.")
    return settings
