"""Reads the values in an OpenMMLab config. Its text is Python, which is parsed and never run."""

import ast
import contextlib
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rotdet.errors import InputError
from rotdet.options import Option

_DEEPEST_BASE = 16
_REQUIRED: Any = object()


class _Computed:
    """Stands for a value that only running the config would give. No setting accepts it."""

    def __repr__(self) -> str:
        return "a computed value"


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(name) if name in names:
            return names[name]
        case ast.List(items) | ast.Tuple(items):
            return [_value(item, names) for item in items]
        case ast.Dict(keys, values):
            pairs = zip([key and _value(key, names) for key in keys], values, strict=True)
            return _joined([(key, _value(value, names)) for key, value in pairs])
        case ast.Call(ast.Name("dict"), [], keywords):
            return _joined([(word.arg, _value(word.value, names)) for word in keywords])
    with contextlib.suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return _Computed()


def _joined(pairs: list[tuple[Any, Any]]) -> Any:
    """A key of None stands for `**value`."""
    joined: dict[str, Any] = {}
    for key, value in pairs:
        if not (isinstance(key, str) or (key is None and isinstance(value, dict))):
            return _Computed()
        joined |= value if key is None else {key: value}
    return joined


def parse_config(text: str) -> dict[str, Any]:
    """The names that the text assigns. Lists stand for tuples too."""
    names: dict[str, Any] = {}
    try:
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    names[name] = _value(value, names)
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    raise InputError(
                        f"line {statement.lineno} of the config is code, which is never run. "
                        "Give --config the copy that mmrotate wrote into its work_dir."
                    )
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"the config cannot be parsed ({error}). Give --config another.") from None
    return names


def _merged(base: Any, own: Any) -> Any:
    if not isinstance(own, dict):
        return own
    kept = base if isinstance(base, dict) and not own.get("_delete_") else {}
    return kept | {k: _merged(kept.get(k), value) for k, value in own.items() if k != "_delete_"}


def read_config(path: Path, depth: int = 0) -> dict[str, Any]:
    """A config file's values, over those of the files that it names in `_base_`."""
    if not path.is_file():
        raise InputError(f"the config {path} does not exist.")
    own = parse_config(path.read_text(encoding="utf-8-sig", errors="replace"))
    bases, inherited = own.pop("_base_", []), dict[str, Any]()
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str) or depth == _DEEPEST_BASE:
            raise InputError(f"the _base_ of {path} is not a list of other files.")
        inherited |= read_config(path.parent / base, depth + 1)
    return _merged(inherited, own)


class Section:
    """A dictionary of a config that notes which keys are read, so that any other is refused."""

    def __init__(self, where: str, values: Any) -> None:
        if not isinstance(values, dict):
            raise InputError(f"the config's {where} is {reprlib.repr(values)}, not a dictionary.")
        self.where, self._values = where, dict(values)
        self._unread, self._parts = set(values), list[Section]()
        if isinstance(kind := values.get("type"), str):
            self._values["type"] = kind.removeprefix("mmdet.").removeprefix("mmrotate.")
        self.skip("_scope_", "init_cfg")

    def skip(self, *keys: str) -> None:
        """These have no bearing on what a trained model finds."""
        self._unread -= set(keys)

    def skip_the_rest(self) -> None:
        self._unread.clear()

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """`default` is what mmrotate takes where the key is missing."""
        self.skip(key)
        if default is _REQUIRED and key not in self._values:
            raise InputError(f"the config has no {self.where}.{key}. Give --config a whole one.")
        return self._values.get(key, default)

    def refusal(self, key: str, value: Any, instead: str = "") -> InputError:
        return InputError(
            f"rotdet does not implement {self.where}.{key}={reprlib.repr(value)}"
            + (f", only {instead}." if instead else ".")
        )

    def one_of(self, key: str, *allowed: Any, default: Any = _REQUIRED) -> Any:
        if (value := self.get(key, default)) not in allowed:
            raise self.refusal(key, value, " or ".join(map(repr, allowed)))
        return value

    def at_defaults(self, **defaults: Any) -> None:
        for key, default in defaults.items():
            self.one_of(key, default, default=default)

    def number(self, key: str, option: Option, default: Any = _REQUIRED) -> Any:
        return option.checked(f"{self.where}.{key}", self.get(key, default))

    def numbers(self, key: str, count: int, low: float, default: Any = _REQUIRED) -> Any:
        if len(values := self.number(key, Option(tuple, low=low), default)) != count:
            raise self.refusal(key, values, f"{count} numbers")
        return values

    def part(self, key: str, default: Any = _REQUIRED) -> "Section":
        self._parts.append(Section(f"{self.where}.{key}", self.get(key, default)))
        return self._parts[-1]

    def parts(self, key: str) -> list["Section"]:
        if not isinstance(listed := self.get(key), list) or not listed:
            raise self.refusal(key, listed, "a list of at least one")
        parts = [Section(f"{self.where}.{key}[{i}]", one) for i, one in enumerate(listed)]
        self._parts += parts
        return parts

    def refuse_the_rest(self) -> None:
        for key in sorted(self._unread):
            raise self.refusal(key, self._values[key])
        for part in self._parts:
            part.refuse_the_rest()
