"""What a setting may be: its type, its default and its limits."""

import ast
import dataclasses
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

from rotdet.errors import InputError, unknown

_WORDS = {"true": True, "false": False, "none": None}
_NEEDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    numbers.Real: "a number",
    str: "text",
    tuple: "numbers with commas between them",
    Callable: "a function, set in a config file",
}


@dataclasses.dataclass(frozen=True)
class Option:
    """One setting. Without a default, its value is chosen for each run."""

    kind: Any  # A key of `_NEEDS`, or `object` for a value that is checked where it is used.
    default: Any = None
    low: float = -math.inf
    high: float = math.inf
    choices: Collection[str] = ()
    items: type = float  # Those of a tuple, to which `low` and `high` then apply.
    free: bool = False  # It may change when a run is resumed.

    def checked(self, key: str, value: Any) -> Any:
        """`value` in this option's type, if it is one that the option allows."""
        if self.kind is tuple:
            item = dataclasses.replace(self, kind=self.items)
            listed = value if isinstance(value, list | tuple) else [value]
            return tuple(item.checked(key, one) for one in listed)
        if self.kind in (int, float, numbers.Real):
            return self._number(key, value)
        if not isinstance(value, self.kind):
            raise self._wrong_type(key, value)
        if self.choices and value not in self.choices:
            raise unknown(key, value, self.choices)
        return value

    def _wrong_type(self, key: str, value: Any) -> InputError:
        return InputError(f"{key} needs {_NEEDS.get(self.kind, 'another value')}, not {value!r}.")

    def _number(self, key: str, value: Any) -> Any:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_number and abs(value) < 1e300) or (self.kind is int and value != int(value)):
            raise self._wrong_type(key, value)
        if not self.low <= value <= self.high:
            limits = f"from {self.low} to {self.high}"
            limits = f"at least {self.low}" if self.high == math.inf else limits
            raise InputError(f"{key} is {value:g}; it must be {limits}.")
        return value if self.kind is numbers.Real else self.kind(value)


def parsed(text: str) -> Any:
    """What the VALUE of a KEY=VALUE spells: a number, a list, true, false, none, or else text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
