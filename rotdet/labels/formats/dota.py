"""DOTA: one text file per image, with rows of `x1 y1 ... x4 y4 class difficult`."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rotdet.data.records import Sample
from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile, coordinates
from rotdet.labels.formats.rows import (
    first_rows,
    flag,
    is_number,
    numbers,
    refuse_leading_column,
    rows,
)

_LAYOUT = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_V1_0 = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle"),
    *("large-vehicle", "ship", "tennis-court", "basketball-court", "storage-tank"),
    *("soccer-ball-field", "roundabout", "harbor", "swimming-pool", "helicopter"),
)
_CLASSES = {
    "1.0": _V1_0,
    "1.5": (*_V1_0, "container-crane"),
    "2.0": (*_V1_0, "container-crane", "airport", "helipad"),
}


def _recognises(files: Sequence[LabelFile]) -> bool:
    return any(len(row) > 8 and all(map(is_number, row[:8])) for row in first_rows(files))


@functools.lru_cache(maxsize=4096)
def _class_and_flag(words: tuple[str, ...]) -> tuple[str, bool]:
    if not words:
        raise LabelError(f"expected `{_LAYOUT}`, but the class is missing.")
    difficult = flag(words[-1]) if len(words) > 1 else None
    name = words if difficult is None else words[:-1]
    extra_number = len(name) > 1 and (
        any(is_number(word) and not word.isdigit() for word in name)
        or (is_number(name[0]) and is_number(name[1]))
        or (difficult is None and any(word in ("0", "1") for word in name[1:]))
    )
    if extra_number:
        raise LabelError(f"expected `{_LAYOUT}`, but it ends in {' '.join(words)[:60]!r}.")
    return " ".join(name), bool(difficult)


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    sheet = ImageLabels.named_after(file)
    for number, fields, line in rows(file):
        with file.at(number):
            outline = numbers(fields, 8, _LAYOUT, line)
            refuse_leading_column(fields)
            if outline[2] < 2 and max(outline[1:]) < 2 and is_number(fields[-1]):
                raise LabelError("the corners look like fractions of the image, as in YOLO.")
            sheet.add(outline, *_class_and_flag(tuple(fields[8:])))
    yield sheet


def _of_version(version: str, paths: list[Path]) -> list[Path]:
    """The download has a folder of labels for each version, such as labelTxt-v1.5."""

    def marked(path: Path, which: str) -> bool:
        return any(f"v{which}" in part.lower() for part in path.parts[-3:-1])

    others = _CLASSES.keys() - {version}
    own = [path for path in paths if marked(path, version)]
    plain = [path for path in paths if not any(marked(path, which) for which in _CLASSES)]
    exclusive = [path for path in own if not any(marked(path, which) for which in others)]
    return exclusive or own or plain or paths


@functools.lru_cache(maxsize=4096)
def written_name(name: str) -> str:
    """A class's name with hyphens for what would not read back. Inner spaces do."""
    words = tuple(name.split())
    with contextlib.suppress(LabelError):
        if not re.search('[,;|"]', name) and _class_and_flag((*words, "0"))[0] == name:
            return name
    return re.sub(r'[\s,;|"]+', "-", name)


def label_text(sample: Sample, classes: Sequence[str]) -> str:
    classes = [written_name(name) for name in classes]
    objects = zip(coordinates(sample.corners), sample.labels, sample.ignore, strict=True)
    return "".join(f"{' '.join(xy)} {classes[label]} {int(hard)}\n" for xy, label, hard in objects)


FORMAT = Format(".txt", _recognises, _read, protocol="dota")
VERSIONS = {
    f"dota-v{version}": dataclasses.replace(
        FORMAT, classes=classes, select=functools.partial(_of_version, version)
    )
    for version, classes in _CLASSES.items()
}
