"""Makes and loads configs, and reads what they ask for. No other code reads a `ConfigDict`."""

import difflib
import enum
import os
import runpy
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, FieldReference

from rotdet.detectors.loss_types import LOSSES
from rotdet.detectors.table import DEFAULT_DETECTOR, DETECTORS
from rotdet.errors import InputError, unknown
from rotdet.losses.common import choose
from rotdet.options import Option, parsed
from rotdet.settings.asked import Asked
from rotdet.settings.published import Row, published_rows
from rotdet.settings.schema import CLASS_KEYS, OPEN_SECTIONS, OPTIONS, nested

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel; beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Source(enum.IntEnum):
    """Where a value comes from, in the order of `Asked`."""

    PRESET, FILE, USER = range(3)


class _Value(FieldReference):
    """A config's value that remembers its source, even if it is set to what it already was."""

    def __init__(self, value: Any, kind: type, source: _Source) -> None:
        super().__init__(value, kind)
        self.source = source

    def set(self, value: Any, type_safe: bool = True) -> None:
        super().set(value, type_safe)
        self.source = _Source.USER

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.source = state["source"]


def _options(detector: str) -> dict[str, Option]:
    """Those that a config of this detector lists."""
    own = choose("model.name", detector, DETECTORS).options
    of_losses = {k: Option(v.kind) for loss in LOSSES.values() for k, v in loss.options.items()}
    listed = {f"loss.{key}": option for key, option in of_losses.items()}
    return OPTIONS | listed | {f"model.{key}": option for key, option in own.items()}


def _presets(detector: str) -> dict[str, Any]:
    defaults = {key: option.default for key, option in _options(detector).items()}
    return defaults | {"model.name": detector} | dict(DETECTORS[detector].presets)


def new_config(detector: str | None = None) -> ConfigDict:
    """A config with the presets of a `model.name`, or of the default detector.

    A value of None is chosen when the run starts. Whatever is assigned counts as the user's choice.
    """
    name = detector or DEFAULT_DETECTOR
    options, values = _options(name), {}
    for key, value in _presets(name).items():
        kind = options[key].kind
        # A user's loss may give any meaning to a name such as `loss.beta`.
        typed = key in OPTIONS and kind in (bool, int, float, str, tuple)
        values[key] = _Value(value, kind if typed else object, _Source.PRESET)
    config = _opened(ConfigDict(nested(values)).lock())
    if detector:
        config.model.name = detector
    return config


def _opened(config: ConfigDict) -> ConfigDict:
    for name in set(config) & set(OPEN_SECTIONS):
        config[name].unlock()
    return config


def _fields(config: ConfigDict) -> Iterator[tuple[str, ConfigDict, str, Any]]:
    """Each value's full key, its section, its key there, and the value or its reference."""
    for name, field in config.items(preserve_field_references=True):
        if isinstance(field, ConfigDict):
            for key, inner in field.items(preserve_field_references=True):
                yield f"{name}.{key}", field, key, inner
        else:
            yield name, config, name, field


def _checked(key: str, value: Any) -> Any:
    """Options of a detector or a loss are checked later, once it is known which they are."""
    if key not in OPTIONS and key.partition(".")[0] not in OPEN_SECTIONS:
        raise unknown("config key", key, OPTIONS)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return OPTIONS[key].checked(key, value) if key in OPTIONS and value is not None else value


def _override(config: ConfigDict, setting: str) -> None:
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or key.count(".") > 1:
        raise InputError(f"{setting!r} is not a setting. Write KEY=VALUE, such as loss.name=gwd.")
    kind = OPTIONS[key].kind if key in OPTIONS else None
    value = text if kind in (str, object) else () if kind is tuple and not text else parsed(text)
    value, (name, _, leaf) = _checked(key, value), key.rpartition(".")
    with config.unlocked():
        if name and name not in config:
            config[name] = {}
        with (part := config[name] if name else config).ignore_type():
            part[leaf] = value
    _opened(config)


def _credit_to_file(config: ConfigDict) -> ConfigDict:
    for _, part, key, field in _fields(config):
        if isinstance(field, _Value):
            field.source = min(field.source, _Source.FILE)
        elif not isinstance(field, FieldReference):
            part[key] = _Value(field, object, _Source.FILE)
    return _opened(config)


def published_row(name: str, kind: str = "published row", others: Iterable[str] = ()) -> Row:
    """If there is none, the error calls `name` a `kind`, and offers `others` and the nearest."""
    rows = published_rows(CONFIGS / "published.csv")
    if name not in rows:
        near = difflib.get_close_matches(name, rows, n=3, cutoff=0.6 if others else 0)
        raise unknown(kind, name, [*others, *near])
    return rows[name]


def _named_config(name: str) -> ConfigDict:
    built_in = {path.stem: path for path in sorted(CONFIGS.glob("*.py"))}
    path = built_in.get(name, Path(name))
    if path.is_file():
        if path.suffix != ".py" or "get_config" not in (names := runpy.run_path(str(path))):
            raise InputError(f"{path}: a config is a Python file that defines get_config().")
        if not isinstance(config := names["get_config"](), ConfigDict):
            raise InputError(f"{path}: get_config() must return a config, as load_config does.")
        return config
    if name in DETECTORS:
        return new_config(name)
    row = published_row(name, "config name or file", built_in)
    config = load_config(row.config, row.settings)
    # A row names classes of its own data set, which other data need not have.
    for key, _, _, field in _fields(config):
        if key in CLASS_KEYS:
            field.source = _Source.PRESET
    return config


def load_config(
    name_or_file: str | os.PathLike[str] = "default", overrides: Iterable[str] = ()
) -> ConfigDict:
    """A built-in config, a published row or a file's `get_config()`, with KEY=VALUE overrides."""
    config = _credit_to_file(_named_config(str(name_or_file)))
    for setting in overrides:
        _override(config, setting)
    return config


def set_data(config: ConfigDict, paths: Iterable[str | os.PathLike[str]]) -> None:
    """Sets `data.path` to one or more paths, whatever type a config file gave it."""
    _override(config, "data.path=")
    with config.data.ignore_type():
        config.data.path = [os.fspath(path) for path in paths]


def asked_in(config: ConfigDict) -> Asked:
    """The checked values of a config, by their source. Keys that it lacks take their presets."""
    layers: list[dict[str, Any]] = [{} for _ in _Source]
    for key, part, leaf, field in _fields(config):
        source = field.source if isinstance(field, _Value) else _Source.USER
        layers[source][key] = _checked(key, part[leaf])
    given = layers[0] | layers[1] | layers[2]
    absent = _presets(given.get("model.name") or "retinanet")
    layers[0] |= {key: value for key, value in absent.items() if key not in given}
    # None leaves a value to be chosen, if it can be.
    layers[0] |= {k: o.default for k, o in OPTIONS.items() if given.get(k, 0) is None}
    return Asked(*({k: v for k, v in layer.items() if v is not None} for layer in layers))
