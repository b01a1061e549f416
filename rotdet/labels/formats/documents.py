"""JSON label files, and their fields with the type that each should have."""

import json
import math
from typing import Any

from rotdet.labels.formats.base import LabelError, LabelFile

SCORE_FIELDS = ("score", "confidence", "conf")
_DEEPEST_POINTS = 3  # Parts, points and coordinates.


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = error.lineno if "\n" in text else None
        raise LabelError(
            f"is not valid JSON, at column {error.colno}. Save it again.", line
        ) from None
    except ValueError:
        raise LabelError("holds a number of thousands of digits. Correct it.") from None
    except RecursionError:
        raise LabelError("is nested too deeply to be a label file.") from None


def load_json(file: LabelFile) -> Any:
    return parse_json(file.text)


def _wrong(key: str, value: Any, expected: str) -> LabelError:
    if value is None:
        return LabelError(f"`{key}` is missing; expected {expected}.")
    kinds: dict[type, str] = {list: "a list", dict: "an object"}
    found = kinds.get(type(value)) or json.dumps(value)[:40]
    return LabelError(f"`{key}` is {found}; expected {expected}.")


def _value(record: Any, key: str) -> Any:
    if not isinstance(record, dict):
        raise LabelError(f"expected an object in braces, with the field `{key}`.")
    return record.get(key)


def group[T: (list, dict)](record: Any, key: str, kind: type[T], required: bool = False) -> T:
    """A field that is a list or an object. Unless it is `required`, a missing one is empty."""
    value = _value(record, key)
    if isinstance(value, kind):
        return value
    if value or required:
        raise _wrong(key, value, "a list" if kind is list else "an object in braces")
    return kind()


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # JSON can spell half of a UTF-16 pair, which no file or terminal takes.
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def text(record: Any, key: str, default: str | None = None) -> str:
    """A field that is text, or a whole number that serves as a name."""
    value = _value(record, key)
    if value is None and default is not None:
        return default
    if not (isinstance(value, str | int) or (isinstance(value, float) and value.is_integer())):
        raise _wrong(key, value, "text")
    return as_text(value)


def _number(key: str, value: Any) -> float:
    try:
        if math.isfinite(found := float(value)) and not isinstance(value, bool):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise _wrong(key, value, "a number such as 12.5")


def number(record: Any, key: str) -> float:
    return _number(key, _value(record, key))


def optional_number(record: Any, key: str) -> float | None:
    return None if _value(record, key) in (None, "") else number(record, key)


def numbers(record: Any, key: str) -> list[float]:
    """All the numbers in a list, which may be one of points or of parts."""
    values = group(record, key, list, required=True)
    for _ in range(_DEEPEST_POINTS):
        if values and all(isinstance(part, list) for part in values):
            if any(len(part) % 2 for part in values):
                raise LabelError(f"`{key}` holds an odd count of numbers; expected x and y pairs.")
            values = [value for part in values for value in part]
    return [_number(key, value) for value in values]


def size(record: Any, width: str, height: str) -> tuple[int, int] | None:
    sides = [round(optional_number(record, key) or 0) for key in (width, height)]
    return (sides[0], sides[1]) if 0 < min(sides) <= max(sides) < 1e9 else None


def score(record: Any) -> float | None:
    """A detector's score, if it is a number. Users also give its names to fields of their own."""
    try:
        key = next((key for key in SCORE_FIELDS if _value(record, key) is not None), None)
        return optional_number(record, key) if key else None
    except LabelError:
        return None
