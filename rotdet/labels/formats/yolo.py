"""YOLO: rows of `class x1 y1 ... xn yn` or `class cx cy w h`, in fractions of the image."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rotdet.errors import InputError
from rotdet.files import escape_name
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    Writer,
    box_outline,
)
from rotdet.labels.formats.class_names import line_names
from rotdet.labels.formats.rows import first_rows, is_number, numbers, rows, skew
from rotdet.labels.formats.shapes import coordinates

_LAYOUT = "class x1 y1 x2 y2 x3 y3 x4 y4"
_LARGEST_FRACTION = 2  # Corners may leave the image, but beyond this they are pixels.
# Ultralytics takes no scores in labels, so detections are written again, without, in this folder.
_DATA_SET = "dataset"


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


def _refuse_other_layouts(fields: list[str], values: list[float]) -> None:
    """Rows that would pass for an outline, but hold something else. `values` follow the class."""
    count = len(values)
    visibilities = set(values[6::3])
    if count == 5:
        meaning = "`cx cy w h` and an angle in an unknown unit, or a score"
    elif count % 3 == 1 and visibilities <= {0, 1, 2} and (2 in visibilities or count > 10):
        meaning = "a box and keypoints, as for pose"
    elif count == 9 and fields[1].isdigit() and 8 * skew(fields[2:]) < skew(fields[1:]):
        meaning = "a row number or an id before the corners"
    elif count == 9 and skew(fields[2:]) < 1e-4 and skew(fields[1:]) > 0.01:
        meaning = "a score before the corners, not after them"
    elif count == 10 and fields[-1].isdigit() and values[-1] and skew(fields[1:]) < 1e-3:
        meaning = "four corners, a score and a track's id"
    elif count % 2 and not (0 < values[-1] <= 1):
        meaning = f"an outline and then {fields[-1][:20]}, which is no score from 0 to 1"
    else:
        return
    raise LabelError(f"seems to hold {meaning}. Write the rows as `{_LAYOUT}`.")


def _add(labels: ImageLabels, fields: list[str], line: str) -> None:
    numbers(fields, 5, _LAYOUT, line)
    label, *values = numbers(fields, len(fields), _LAYOUT)
    if not (label >= 0 and label.is_integer()):
        raise LabelError(f"expected `{_LAYOUT}`, with a class number from 0.")
    name = str(int(label))
    if len(values) == 4:
        if max(values) > _LARGEST_FRACTION:
            raise LabelError("has a box of four numbers that are not fractions: `cx cy w h`.")
        cx, cy, w, h = values
        labels.add(box_outline(cx, cy, w, h, 0), name, upright=True)
    elif len(values) == 8:
        labels.add(values, name)
    else:
        _refuse_other_layouts(fields, values)
        score = values.pop() if len(values) % 2 else None
        labels.add(values, name, scores=score)


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    labels = ImageLabels.named_after(file)
    for number, fields, line in rows(file):
        with file.at(number):
            _add(labels, fields, line)
    if labels.outlines and all(len(outline) == 6 for outline in labels.outlines):
        raise LabelError(
            "has rows of six numbers, which may be `cx cy w h` with an angle's cosine and sine. "
            f"Write the rows as `{_LAYOUT}`; for a triangle, repeat a corner.",
            labels.lines[0],
        )
    fractions = [max(outline) <= _LARGEST_FRACTION for outline in labels.outlines]
    labels.normalised = all(fractions)
    if not labels.normalised:
        if any(fractions) or max(map(max, labels.outlines)) < 2 * _LARGEST_FRACTION:
            line_number = labels.lines[fractions.index(False)]
            raise LabelError("has corners far outside 0 to 1, yet is not in pixels.", line_number)
        file.note("the corners are in pixels, not fractions, and are read as pixels.")
    yield labels


def _without_copies(paths: list[Path]) -> list[Path]:
    """`predict` writes each file with scores and without. If both are given, they must agree."""
    given, copies = set(paths), set()
    for plain in (path for path in paths if path.parts[-3:-1] == (_DATA_SET, "labels")):
        if (scored := plain.parents[2] / "labels" / plain.name) not in given:
            continue
        with_scores, without = (
            [line.split() for line in path.read_bytes().splitlines()] for path in (scored, plain)
        )
        if with_scores and len(with_scores[0]) != 10:  # Not written by `predict`.
            continue
        if [row[:9] for row in with_scores] != [row[:9] for row in without]:
            raise InputError(
                f"{scored} and {plain} label one image differently. Remove the folder that you did "
                "not edit."
            )
        copies.add(scored)
    return [path for path in paths if path not in copies]


def _rows(image: OutputImage, digits: int) -> list[str]:
    assert image.size is not None
    columns = image.objects.labels.tolist(), coordinates(image.objects.corners / image.size, digits)
    return [f"{label} {xy}" for label, xy in zip(*columns, strict=True)]


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    for image in images:
        text = "".join(f"{row}\n" for row in _rows(image, 10))
        yield f"labels/{escape_name(image.name)}.txt", text


def _write_yaml(folders: dict[str, str], classes: Sequence[str]) -> Files:
    """Ultralytics wants a `train` and a `val`, so the training images stand in for either."""
    places = {split: f"{folder}images" for split, folder in folders.items()}
    first = next(iter(places.values()))
    train = next((places[s] for s in ("train", "trainval", "all") if s in places), first)
    # JSON's strings are YAML's too, so a name of any spelling stays text.
    lines = [
        f"{split}: {place}"
        for split, place in ({"train": train, "val": train} | places).items()
        if split != "all"
    ]
    names = [f"  {i}: {json.dumps(name, ensure_ascii=False)}" for i, name in enumerate(classes)]
    yield "data.yaml", "\n".join([*lines, "names:", *names, ""])


def _write_results(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    for image in images:
        name, lines = escape_name(image.name), _rows(image, 8)
        scored = zip(lines, image.objects.scores.tolist(), strict=True)
        yield f"labels/{name}.txt", "".join(f"{row} {score:.8g}\n" for row, score in scored)
        yield f"{_DATA_SET}/labels/{name}.txt", "".join(f"{row}\n" for row in lines)
        if image.image:
            yield f"{_DATA_SET}/images/{name}{image.image.suffix}", image.image
    yield "classes.txt", "".join(f"{name}\n" for name in line_names(classes))
    yield from _write_yaml({"all": f"{_DATA_SET}/"}, classes)


FORMAT = Format(
    ".txt",
    _recognises,
    _read,
    Writer(_write, _write_results, _write_yaml, needs_size=True),
    select=_without_copies,
    is_background=lambda image: True,
)
