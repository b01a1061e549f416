"""One CSV file with a row for each object: its corners in pixels and, on a map, its size."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rotdet import geometry
from rotdet.data.records import Sample
from rotdet.files import csv_text
from rotdet.images.georeference import Georeference
from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile, image_path
from rotdet.labels.formats.leftovers import account_for
from rotdet.labels.formats.maps import ground_columns, label_columns
from rotdet.labels.formats.rows import is_number

_CORNERS = tuple(f"{axis}{number}" for number in "1234" for axis in "xy")
_NEEDED = ("image", "class", *_CORNERS)
_BOX = ("centre_x", "centre_y", "length_px", "width_px", "angle")
_GROUND = ("crs", "east", "north", "length_m", "width_m", "bearing")
_TITLE_LINES = 10


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _header(text: str) -> tuple[int, str] | None:
    """The number of the line that names the columns, and its separator."""
    for number, line in enumerate(text[:10_000].splitlines()[:_TITLE_LINES], 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if set(_NEEDED) <= set(_names(cells)):
                return number, separator
    return None


def _recognises(files: Sequence[LabelFile]) -> bool:
    return any(_header(file.content[:10_000].decode("utf-8-sig", "replace")) for file in files)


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
    key = unicodedata.normalize("NFC", row["image"]).casefold()
    if key not in images:
        images[key] = ImageLabels(file, image_path(row["image"]))
    outline = [_number(row, column) for column in _CORNERS]
    score = _number(row, "score") if row.get("score") else None
    images[key].add(outline, row["class"], account_for(row, _NEEDED), scores=score)


def _read(file: LabelFile) -> list[ImageLabels]:
    if (found := _header(file.text)) is None:
        raise LabelError(f"needs a first row that names the columns {', '.join(_NEEDED)}.")
    start, separator = found
    text = io.StringIO(file.text, newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    columns: list[str] = []
    images: dict[str, ImageLabels] = {}
    try:
        for cells in reader:
            if reader.line_num == start:
                columns = _names(cells)
                if repeated := [name for name in _NEEDED if columns.count(name) > 1]:
                    raise LabelError(f"has two columns named {repeated[0]}. Remove one.", start)
            elif columns and any(map(str.strip, cells)) and _names(cells) != columns:
                with file.at(reader.line_num):
                    if len(cells) < len(columns) or any(cells[len(columns) :]):
                        raise LabelError(f"has {len(cells)} cells for {len(columns)} columns.")
                    _add(dict(zip(columns, map(_unguarded, cells), strict=False)), file, images)
    except csv.Error:
        raise LabelError("is not valid CSV. Check its quotes.", reader.line_num) from None
    return list(images.values())


def _columns(sample: Sample, classes: Sequence[str], crs: str | None) -> dict[str, list[Any]]:
    columns = label_columns(sample, classes)
    columns["difficult"] = sample.ignore.astype(int).tolist()
    boxes = geometry.from_points(sample.corners) * np.array([1, 1, 1, 1, 180 / np.pi])
    pixels = np.column_stack([boxes, sample.corners.reshape(-1, 8)]).round(3)
    columns |= zip(_BOX + _CORNERS, pixels.T.tolist(), strict=True)
    if place := Georeference.of(sample.picture) if crs else Georeference.find(sample.image):
        ground = place.measure(sample.corners, crs)
        columns |= {"crs": [ground.crs] * len(boxes), **ground_columns(ground)}
    return columns


def write(
    samples: Sequence[Sample], classes: Sequence[str], crs: str | None = None
) -> Iterator[tuple[str, str]]:
    parts = [_columns(sample, classes, crs) for sample in samples]
    header = ["image", "class", "score", "difficult", *_BOX, *_CORNERS]
    if any("crs" in part for part in parts):
        header += _GROUND
    rows: list[Sequence[Any]] = [header]
    for part in parts:
        blank = [None] * len(part["image"])
        rows += zip(*(part.get(name, blank) for name in header), strict=True)
    yield "objects.csv", csv_text(rows)


FORMAT = Format(".csv", _recognises, _read)
