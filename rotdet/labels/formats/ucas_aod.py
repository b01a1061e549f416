"""UCAS-AOD: rows of `x1 y1 ... x4 y4 theta x y w h`, in a folder named for their class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile
from rotdet.labels.formats.rows import first_rows, is_number, numbers, rows

_LAYOUT = "x1 y1 x2 y2 x3 y3 x4 y4 theta x y w h"


def _recognises(files: Sequence[LabelFile]) -> bool:
    def ends_in_its_bounds(row: list[str]) -> bool:
        # A YOLO outline of six points also has 13 numbers.
        if len(row) != 13 or not all(map(is_number, row)):
            return False
        values = list(map(float, row))
        span = max(values[0:8:2]) - min(values[0:8:2])
        return span > 2 and abs(min(values[0:8:2]) - values[9]) < span and values[11] < 2 * span

    found = first_rows(files)
    return sum(map(ends_in_its_bounds, found)) > len(found) / 2


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    labels = ImageLabels.named_after(file)
    folders = [part.lower() for part in reversed(file.path.resolve().parent.parts)]
    name = next((folder for folder in folders[:3] if folder in ("car", "plane")), folders[0])
    for number, fields, line in rows(file):
        with file.at(number):
            if len(fields) != 13:
                raise LabelError(f"expected `{_LAYOUT}`, but found {len(fields)} fields.")
            labels.add(numbers(fields, 8, _LAYOUT, line), name)
    yield labels


def _is_background(image: Path) -> bool:
    return image.parent.name.lower() == "neg"


FORMAT = Format(".txt", _recognises, _read, is_background=_is_background)
