"""Accounts for the fields of an object that its reader has no use for.

Tools add fields of their own to every format. Most say nothing about where an object is or whether
it counts. One that may must not be passed over: it is read if its meaning is certain, or refused.
"""

import functools
import itertools
import re
from collections.abc import Collection, Mapping
from typing import Any

from rotdet.labels.formats.base import LabelError
from rotdet.labels.formats.rows import flag

IGNORE_FLAG = re.compile(
    r"(is)?(difficulty?|ignored?|crowd|(dont|donot)care|illegib(le|ility))(flag)?"
)
_OTHER_FLAG = re.compile(r"ignor|difficult|crowd|dontcare|invalid|delete|exclude|^skip|^outside$")
_KEEP_FLAG = re.compile(r"(is)?(valid|care|legible|legibility)")
_GEOMETRY = re.compile(
    r"angle|theta|rotat|orient|heading|direction|bearing|azimuth|degree|radian|poly|point|corner"
    r"|vert(ex|ices)|quad|segmentation|contour|outline|mask|box|(?<!cor)rect$|obb"
    r"|^(ang|rot|deg|rad|yaw|phi|alpha|tilt|r|a|t|pts|(cos|sin)(ine|2?[at])?|c?[xy]\d?)$"
)
_NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*")
_BLANKS = (None, "", "Unspecified", "None")  # As makesense.ai and Python scripts fill in VOC's.
_FEWEST_COORDINATES = 4
_MOST_VALUES = 10_000  # How much of one field is looked at.


@functools.lru_cache(maxsize=1024)
def plain(key: str) -> str:
    """A field's name without its case and separators."""
    return re.sub(r"[\W_]", "", key).lower()


def _numbers_in(value: Any) -> list[str]:
    found, pending = [], [value]
    for item in itertools.islice(pending, _MOST_VALUES):
        if isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item
        else:
            found += _NUMBER.findall(str(item)[:_MOST_VALUES])
    return found


def _may_be_geometry(key: str, value: Any) -> bool:
    if _GEOMETRY.search(plain(key)) and not plain(key).endswith(("id", "score", "count", "area")):
        # An angle of 0 changes nothing, in any unit.
        return any(map(float, _numbers_in(value)))
    if isinstance(value, dict):
        inner = (_GEOMETRY.search(plain(name)) and _numbers_in(value[name]) for name in value)
        if any(any(map(float, found or ())) for found in inner):
            return True
    is_group = isinstance(value, dict | list) and "colo" not in plain(key)
    return is_group and len(_numbers_in(value)) >= _FEWEST_COORDINATES


def account_for(fields: Mapping[str, Any], known: Collection[str], outline_fix: str = "") -> bool:
    """Whether the fields, but for those `known`, mark the object as ignored.

    Pass `outline_fix`, which says how to give an outline in this format, when the object was read
    from a box that another field might turn or replace. Listed corners are final: no angle applies.
    """
    ignore = False
    for key, value in fields.items():
        if key in known or value in _BLANKS:
            continue
        name = plain(key)
        state = None if isinstance(value, dict | list) else flag(str(value).strip())
        if IGNORE_FLAG.fullmatch(name):
            if state is None:
                raise LabelError(f"`{key[:40]}` is neither 0 nor 1. Make it one of them.")
            ignore |= state
        elif (_OTHER_FLAG.search(name) and state is not False) or (
            _KEEP_FLAG.fullmatch(name) and not state and value != "legible"
        ):
            raise LabelError(
                f"`{key[:40]}` may mean that an object does not count. Rename it to `difficult`, "
                "with 1 for objects to ignore, or remove it."
            )
        elif outline_fix and _may_be_geometry(key, value):
            raise LabelError(
                f"`{key[:40]}` may place or turn the box, and tools differ on its meaning. "
                f"{outline_fix}, or remove `{key[:40]}` if the box is right without it."
            )
    return ignore
