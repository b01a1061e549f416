"""One CSV file with a row for each object: its corners in pixels and, on a map, its size."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rotdet import geometry
from rotdet.files import csv_text
from rotdet.images.georeference import Georeference
from rotdet.labels.formats import documents
from rotdet.labels.formats.base import (
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    image_path,
)
from rotdet.labels.formats.leftovers import account_for
from rotdet.labels.formats.maps import ground_columns, label_columns
from rotdet.labels.formats.rows import csv_header, csv_rows, is_number
from rotdet.labels.split_names import split_called

_CORNERS = tuple(f"{axis}{number}" for number in "1234" for axis in "xy")
_NEEDED = ("image", "class", *_CORNERS)
_BOX = ("centre_x", "centre_y", "length_px", "width_px", "angle")
_GROUND = ("crs", "east", "north", "length_m", "width_m", "bearing")


def _recognises(files: Sequence[LabelFile]) -> bool:
    starts = (file.content[:10_000].decode("utf-8-sig", "replace") for file in files)
    return any(csv_header(start, _NEEDED) for start in starts)


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it as a formula."""
    return re.sub(r"^'(?=[-=+@\t\r])", "", cell).strip()


def _number(row: dict[str, str], column: str) -> float:
    if not is_number(row[column]):
        raise LabelError(f"{column} is {row[column][:40]!r}. Write a number such as 1234.5.")
    return float(row[column])


def _add(row: dict[str, str], file: LabelFile, images: dict[str, ImageLabels]) -> None:
    if not row["image"]:
        raise LabelError("has no image. Give its name.")
    path = image_path(row["image"])
    if split := split_called(row.get("split") or row.get("subset") or ""):
        path = split / path  # As if it lay in that split's folder.
    key = unicodedata.normalize("NFC", f"{split}/{row['image']}").casefold()
    if key not in images:
        images[key] = ImageLabels(file, path)
    outline = [_number(row, column) for column in _CORNERS]
    score = _number(row, "score") if row.get("score") else documents.score(row)
    has_front = bool(row["heading"]) if "heading" in row else None
    ignore = account_for(row, _NEEDED)
    images[key].add(outline, row["class"], ignore, scores=score, has_front=has_front)


def _read(file: LabelFile) -> list[ImageLabels]:
    images: dict[str, ImageLabels] = {}
    for line, row in csv_rows(file, _NEEDED):
        with file.at(line):
            _add({name: _unguarded(cell) for name, cell in row.items()}, file, images)
    return list(images.values())


def _columns(sample: OutputImage, classes: Sequence[str], crs: str | None) -> dict[str, list[Any]]:
    columns = label_columns(sample, classes)
    columns["difficult"] = sample.ignore.astype(int).tolist()
    boxes = geometry.from_points(sample.corners) * np.array([1, 1, 1, 1, 180 / np.pi])
    pixels = np.column_stack([boxes, sample.corners.reshape(-1, 8)]).round(3)
    columns |= zip(_BOX + _CORNERS, pixels.T.tolist(), strict=True)
    if sample.has_headings:
        columns["heading"] = np.degrees(geometry.headings(sample.corners)).round(3).tolist()
    if place := Georeference.of(sample.picture) if crs else Georeference.find(sample.image):
        ground = place.measure(sample.corners, crs, sample.has_headings)
        columns |= {"crs": [ground.crs] * len(boxes), **ground_columns(ground, sample.has_headings)}
    return columns


def write(
    samples: Sequence[OutputImage], classes: Sequence[str], crs: str | None = None
) -> Iterator[tuple[str, str]]:
    parts = [_columns(sample, classes, crs) for sample in samples]
    header = ["image", "class", "score", "difficult", *_BOX, *_CORNERS]
    if any("heading" in part for part in parts):
        header.append("heading")
    if any("crs" in part for part in parts):
        header += _GROUND
    rows: list[Sequence[Any]] = [header]
    for part in parts:
        blank = [None] * len(part["image"])
        rows += zip(*(part.get(name, blank) for name in header), strict=True)
    yield "objects.csv", csv_text(rows)


FORMAT = Format(".csv", _recognises, _read)
