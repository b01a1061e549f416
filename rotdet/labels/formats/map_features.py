"""What the features of a map layer mean as labels: their outlines, classes and flags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rotdet.labels.formats.base import LabelError, LabelFile
from rotdet.labels.formats.documents import SCORE_FIELDS, as_text
from rotdet.labels.formats.leftovers import IGNORE_FLAG, account_for, plain
from rotdet.labels.formats.map_files import Layer
from rotdet.labels.formats.rows import is_number

# Attributes' names, in lower case and without separators. An earlier group wins over a later one.
_CLASS = (
    ("class",),
    ("classname", "cls", "label", "labelname", "category", "categoryname", "categoryn"),
    ("classid", "labelid", "categoryid", "categoryi", "type", "typeid", "kind", "name"),
)
_IMAGE = ("image", "imageid", "imagename", "filename")
_NEVER_CLASS = ("id", "fid", "objectid", "uuid", *SCORE_FIELDS, *_IMAGE)
_POLYGON = 3  # Shapely's number for the type.


class Feature(NamedTuple):
    number: int  # In its layer, from 1.
    rings: list[np.ndarray]  # The outer ring of each of its parts.
    name: str  # Of its class. Empty if the layer has no classes.
    ignore: bool
    score: float | None
    image: str
    bearing: float | None  # Of its front, in degrees clockwise from north.


def _attributes(layer: Layer) -> dict[str, list[str]]:
    """The columns that hold anything, as text, under plain names."""
    columns: dict[str, list[str]] = {}
    for key, values in layer.columns.items():
        texts = list(map(as_text, values))
        # Where two spellings of a name were used, each feature has the one that it filled in.
        earlier = columns.get(name := plain(key), texts)
        if any(texts):
            columns[name] = [first or second for first, second in zip(earlier, texts, strict=True)]
    return columns


def _looks_like_classes(values: Sequence[str]) -> bool:
    kinds = set(values) - {""}
    if all(map(is_number, kinds)):
        return all(map(str.isdigit, kinds)) and 1 < len(kinds) < len(values)
    return 1 < len(kinds) < max(len(values), 10)


def _class_names(columns: dict[str, list[str]]) -> list[str] | None:
    for group in _CLASS:
        found = [key for key in group if key in columns]
        if any(columns[key] != columns[found[0]] for key in found):
            break
        if found == ["name"] and len(set(columns["name"])) > max(5, len(columns["name"]) / 2):
            break  # More likely the names of single ships.
        if found:
            return columns[found[0]]
    else:
        found = [
            key
            for key in columns
            if key not in _NEVER_CLASS
            and not IGNORE_FLAG.fullmatch(key)
            and _looks_like_classes(columns[key])
        ]
    if found:
        raise LabelError(
            f"its class may be the attribute {' or '.join(repr(key[:40]) for key in found[:5])}. "
            "Rename the right one to `class`, or add a `class`."
        )
    return None


def _bearings(columns: dict[str, list[str]], blank: list[str]) -> list[float | None]:
    """A `heading`, or a `bearing` that passes half a turn and so is not just that of a length."""
    headings, bearings = (
        [float(text) if is_number(text) and abs(float(text)) <= 360 else None for text in column]
        for column in (columns.get("heading", blank), columns.get("bearing", blank))
    )
    full_circle = any((bearing or 0) > 180 for bearing in bearings)
    return bearings if full_circle and "heading" not in columns else headings


def features_of(layer: Layer, file: LabelFile) -> list[Feature]:
    """A layer's polygons. A layer of only points or lines has none, and is reported."""
    import shapely

    parts, owners = shapely.get_parts(layer.shapes, return_index=True)
    drawn = ~shapely.is_empty(parts)
    parts, owners = parts[drawn], owners[drawn]
    is_polygon = shapely.get_type_id(parts) == _POLYGON
    if len(parts) and not is_polygon.any():
        file.note(f"skipped the layer {layer.name!r}: it has points or lines, not polygons.")
        return []
    if not is_polygon.all():
        raise LabelError(
            f"feature {owners[np.argmin(is_polygon)] + 1} is not a polygon. Redraw or remove it."
        )
    points, ring_of = shapely.get_coordinates(shapely.get_exterior_ring(parts), return_index=True)
    if not (np.abs(points) < 1e12).all():
        raise LabelError("a coordinate is not a finite number. Correct it.")
    rings: dict[int, list[np.ndarray]] = {}
    pieces = np.split(points, np.flatnonzero(np.diff(ring_of)) + 1)
    for owner, ring in zip(owners.tolist(), pieces, strict=False):
        rings.setdefault(owner, []).append(ring[:-1])
    if shapeless := len(layer.shapes) - len(rings):
        file.note(f"skipped features with no shape: {shapeless}.")

    columns, blank = _attributes(layer), [""] * len(layer.shapes)
    names = _class_names(columns)
    scores, images = (
        next((columns[key] for key in keys if key in columns), blank)
        for keys in (SCORE_FIELDS, _IMAGE)
    )
    features, bearings = [], _bearings(columns, blank)
    for row, own in rings.items():
        if names and not names[row]:
            raise LabelError(f"feature {row + 1} has no class. Give it one.")
        try:
            ignore = account_for({key: values[row] for key, values in columns.items()}, known=())
        except LabelError as error:
            raise LabelError(f"feature {row + 1}: {error}") from None
        score = float(scores[row]) if is_number(scores[row]) else None
        name = (names or blank)[row]
        features.append(Feature(row + 1, own, name, ignore, score, images[row], bearings[row]))
    return features
