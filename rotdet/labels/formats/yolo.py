"""YOLO-OBB: rows of `class x1 y1 ... x4 y4` in fractions of the image, and a YAML file."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotdet.data.records import Sample
from rotdet.errors import InputError
from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile, coordinates
from rotdet.labels.formats.rows import first_rows, is_number, numbers, rows, skew

_LAYOUT = "class x1 y1 x2 y2 x3 y3 x4 y4"
_LARGEST_FRACTION = 2  # Corners may leave the image, but beyond this they are pixels.


def _recognises(files: Sequence[LabelFile]) -> bool:
    def is_yolo(row: list[str]) -> bool:
        if not all(map(is_number, row)) or not float(row[0]).is_integer():
            return False
        values = np.array(row, float)
        if len(row) < 9 or values[1:].max() <= _LARGEST_FRACTION:
            return len(row) in (5, 6) or (len(row) >= 7 and values[1:].max() <= _LARGEST_FRACTION)
        # In pixels it may be DOTA with numeric classes: see which reading is a parallelogram.
        return skew(row[1:]) < skew(row)

    found = [row for row in first_rows(files) if len(row) >= 5]
    return sum(map(is_yolo, found)) > len(found) / 2


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    sheet = ImageLabels.named_after(file)
    for number, fields, line in rows(file):
        with file.at(number):
            if len(fields) in (5, 6):
                raise LabelError(
                    f"expected `{_LAYOUT}`, but found {len(fields)} numbers, as in YOLO's "
                    "centre-and-size format. Export the labels as YOLO-OBB."
                )
            numbers(fields, 7, _LAYOUT, line)
            label, *outline = numbers(fields, len(fields), _LAYOUT)
            if len(outline) % 2 or not (label >= 0 and label.is_integer()):
                raise LabelError(f"expected `{_LAYOUT}`, with a class number from 0.")
            sheet.add(outline, str(int(label)))
    sheet.normalised = all(max(outline) <= _LARGEST_FRACTION for outline in sheet.outlines)
    if not sheet.normalised:
        fractions = [max(outline) <= _LARGEST_FRACTION for outline in sheet.outlines]
        if any(fractions) or max(map(max, sheet.outlines)) < 2 * _LARGEST_FRACTION:
            line_number = sheet.lines[fractions.index(False)]
            raise LabelError("has corners far outside 0 to 1, yet is not in pixels.", line_number)
        file.note("the corners are in pixels, not fractions, and are read as pixels.")
    yield sheet


@dataclasses.dataclass(frozen=True)
class Description:
    """What a data set's YAML file says."""

    path: Path
    names: dict[str, str]  # By class number.
    splits: dict[str, list[Path]]  # Image folders and image files.

    def folders(self) -> list[Path]:
        """Every folder of images that the splits name, and its twin for labels."""
        places = (place for places in self.splits.values() for place in places)
        folders = {place if place.is_dir() else place.parent for place in places}
        for folder in list(folders):
            before, images, after = f"{folder.as_posix()}/".rpartition("/images/")
            if images:
                folders.add(Path(f"{before}/labels/{after}"))
        return sorted(folders)


def _locate(entry: str, bases: list[Path]) -> list[Path]:
    # Exports often keep their maker's `path`, and Roboflow's entries begin with a stray "../".
    candidates = [base / text for text in (entry.removeprefix("../"), entry) for base in bases]
    place = next((path.resolve() for path in candidates if path.exists()), None)
    if place is None or place.is_dir():
        return [place] if place else []
    listed = LabelFile(place).text.splitlines()
    return [(place.parent / line.strip()).resolve() for line in listed if line.strip()]


def describe(path: Path) -> Description | None:
    """Reads a YAML file, or returns None if it is not a data set's."""
    import yaml

    try:
        # BaseLoader keeps names such as `no` and `007` as the text they are.
        content: Any = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None
    content = {key.lower(): content[key] for key in content} if isinstance(content, dict) else {}
    names = content.get("names")
    if not isinstance(names, list | dict):
        return None
    bases = [path.parent, path.parent / str(content.get("path", ""))]
    splits = {}
    for split in ("train", "val", "valid", "test"):
        entries = content.get(split) or []
        entries = [entries] if isinstance(entries, str) else entries
        if entries and entries != ["null"]:
            places = [place for entry in entries for place in _locate(str(entry), bases)]
            splits[split.removesuffix("id")] = places
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    ordered = sorted(pairs, key=lambda pair: str(pair[0]).zfill(9))
    return Description(path, {str(key): str(name).strip() for key, name in ordered}, splits)


def label_text(sample: Sample, classes: Sequence[str]) -> str:
    assert sample.size is not None
    objects = zip(sample.labels, coordinates(sample.corners / sample.size, 10), strict=True)
    return "".join(f"{label} {' '.join(xy)}\n" for label, xy in objects)


FORMAT = Format(".txt", _recognises, _read, is_background=lambda image: True)
