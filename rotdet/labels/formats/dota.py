"""DOTA: rows of `x1 y1 ... x4 y4 class difficult` per image, and results in a file per class."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.files import escape_name
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    Writer,
    image_path,
    with_submission,
)
from rotdet.labels.formats.class_names import RESULT_PREFIX, result_stems, row_names
from rotdet.labels.formats.rows import (
    first_rows,
    flag,
    is_number,
    numbers,
    refuse_leading_column,
    rows,
)
from rotdet.labels.formats.shapes import coordinates

_LAYOUT = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_RESULT_LAYOUT = "image score x1 y1 x2 y2 x3 y3 x4 y4"
# A file just as DOTA's own are written, in which no row needs a second look.
_TIDY = re.compile(
    r"((?:(?:imagesource|gsd):[^\r\n]*+\r?\n)*+)"
    r"(?:(?:-?[0-9]{1,9}+(?:\.[0-9]*+)?+ ){8}[A-Za-z][\w-]*+ [012]\r?(?:\n|\Z))++"
)
_DOUBTFUL_SCORE = 0.05
_MOT_CLASSES = range(-1, 14)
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


def _is_results(file: LabelFile) -> bool:
    return file.path.name.lower().startswith(RESULT_PREFIX.lower())


def _recognises(files: Sequence[LabelFile]) -> bool:
    return any(len(row) > 8 and all(map(is_number, row[:8])) for row in first_rows(files))


@functools.lru_cache(maxsize=4096)
def _class_and_flag(words: tuple[str, ...]) -> tuple[str, bool]:
    if not words:
        raise LabelError(f"expected `{_LAYOUT}`, but the class is missing.")
    if "###" in words:
        raise LabelError("has ### for a class, as text labels do. Use --data-format icdar.")
    difficult = flag(words[-1]) if len(words) > 1 else None
    name = words if difficult is None else words[:-1]
    # Numbers occur in names, as in "Boeing 737", but these are more likely a column of their own.
    if len(name) == 1:
        extra_number = is_number(name[0]) and not float(name[0]).is_integer()
    else:
        extra_number = (
            any(word == "0" or (is_number(word) and not word.isdigit()) for word in name)
            or name[0] == "1"
            or (is_number(name[0]) and is_number(name[1]))
            or (difficult is None and "1" in name)
        )
    if extra_number:
        raise LabelError(f"expected `{_LAYOUT}`, but it ends in {' '.join(words)[:60]!r}.")
    return unquote(" ".join(name)), bool(difficult)


def _read_tidy(labels: ImageLabels, heading: str) -> ImageLabels:
    """Reads all rows at once, several times as fast as one by one."""
    fields = labels.file.text[len(heading) :].split()
    labels.names, flags = fields[8::10], fields[9::10]
    del fields[9::10], fields[8::9]
    labels.outlines = list(zip(*[map(float, fields)] * 8, strict=True))
    first = heading.count("\n") + 1
    labels.lines = list(range(first, first + len(flags)))
    labels.fields["ignore"] = {row: True for row, value in enumerate(flags) if value != "0"}
    return labels


def _are_tracks(labels: ImageLabels) -> bool:
    """MOT's rows are all numbers too. Their eighth is a class or -1, and they make no box."""
    if not labels.names or not all(map(is_number, labels.names)):
        return False
    corners = np.reshape(labels.outlines, (-1, 4, 2))
    if not np.isin(corners[:, 3, 1], _MOT_CLASSES).all():
        return False
    # A box's diagonals share their middle, in whatever order its corners are.
    diagonals = corners[:, :1] + corners[:, 1:]
    gaps = np.abs(2 * diagonals - corners.sum(axis=1, keepdims=True)).sum(axis=2).min(axis=1)
    return bool(np.mean(gaps > np.ptp(corners, axis=1).max(axis=1) / 2) > 0.5)


def _read(file: LabelFile) -> list[ImageLabels]:
    labels = ImageLabels.named_after(file)
    if tidy := _TIDY.fullmatch(file.text):
        return [_read_tidy(labels, tidy[1])]
    for number, fields, line in rows(file):
        with file.at(number):
            outline = numbers(fields, 8, _LAYOUT, line)
            refuse_leading_column(fields)
            if outline[2] < 2 and max(outline[1:]) < 2 and is_number(fields[-1]):
                raise LabelError("the corners look like fractions of the image, as in YOLO.")
            labels.add(outline, *_class_and_flag(tuple(fields[8:])))
    if _are_tracks(labels):
        raise LabelError(
            "seems to hold MOT tracks, `frame id x y w h ...`. Export them as CVAT or COCO."
        )
    return [labels]


def _of_version(version: str, paths: list[Path]) -> list[Path]:
    """A download has a folder of labels for each version, such as labelTxt-v1.5 or version1.5."""

    def marked(path: Path, which: str) -> bool:
        folders = "/".join(path.parts[-3:-1]).lower()
        return re.search(rf"v(ersion)?[ _-]?{re.escape(which)}", folders) is not None

    others = _CLASSES.keys() - {version}
    own = [path for path in paths if marked(path, version)]
    plain = [path for path in paths if not any(marked(path, which) for which in _CLASSES)]
    exclusive = [path for path in own if not any(marked(path, which) for which in others)]
    return exclusive or own or plain or paths


def _result_rows(file: LabelFile) -> Iterator[tuple[int, str, list[float]]]:
    """The line, the image and `score x1 y1 ... x4 y4` of each row of a `Task1_<class>.txt`."""
    for number, fields, line in rows(file, comments=False):
        file.line, image = number, fields[0]  # For any error.
        if len(fields) != 10:
            # The image's name may hold spaces or commas: it is all that precedes nine numbers.
            named = re.fullmatch(r"\s*+(.{1,999}?)(?:[\s,;]++[-+.\w]++){9}[\s,;]*", line)
            if named is None or re.search(r"\d,\d+[\s;]+-?\d+,\d|\d[\xa0\u202f]\d", line):
                numbers(fields[1:], 9, _RESULT_LAYOUT, line)
                raise LabelError(f"expected `{_RESULT_LAYOUT}`.")
            image = named[1].strip('"')
        yield number, image, numbers(fields[-9:], 9, _RESULT_LAYOUT)
    file.line = None


def read_detections(file: LabelFile, name: str) -> list[ImageLabels]:
    """A file of results for the class `name`, checked all at once: it may have a million rows."""
    found = list(_result_rows(file))
    values = np.array([row for _, _, row in found]).reshape(-1, 9)
    if (wild := np.flatnonzero(~(np.abs(values).sum(axis=1) < 1e12))).size:
        raise LabelError("a score or coordinate is not a finite number.", found[wild[0]][0])
    if found and values[:, -1].max() <= 1 < values[:, 0].max():
        message = "seems to end in the score. Put it second: `image score x1 y1 ... x4 y4`."
        raise LabelError(message, found[0][0])
    if found and values[:, 1:].max() <= 1:
        raise LabelError("has corners from 0 to 1. Give them in pixels.", found[0][0])
    members = defaultdict(list)
    for line, image, row in found:
        members[image].append((line, row))
    return [
        ImageLabels(
            file,
            image_path(image),
            outlines=[row[1:] for _, row in own],
            names=[name] * len(own),
            lines=[line for line, _ in own],
            fields={"scores": {index: row[0] for index, (_, row) in enumerate(own)}},
        )
        for image, own in members.items()
    ]


def _read_results(file: LabelFile) -> list[ImageLabels]:
    """Results as labels. Those made for AP are mostly false, and do not say where to cut off."""
    images = read_detections(file, unquote(file.path.stem[len(RESULT_PREFIX) :]))
    scores = [score for labels in images for score in labels.fields["scores"].values()]
    if doubtful := sum(score < _DOUBTFUL_SCORE for score in scores):
        file.note(
            f"{doubtful} detections score under {_DOUBTFUL_SCORE}, as AP needs, and would be false "
            "labels. Predict again with --format labelme, or with --min-score 0.5.",
            fatal=True,
        )
    return images


def _join_classes(parts: list[ImageLabels]) -> list[ImageLabels]:
    """Gathers each image's objects from the files of one folder."""
    images: dict[tuple[Path, Path], ImageLabels] = {}
    for part in parts:
        whole = images.setdefault((part.file.path.parent, part.image), part)
        if whole is not part:
            for row, (outline, name) in enumerate(zip(part.outlines, part.names, strict=True)):
                whole.add(outline, name, scores=part.fields["scores"][row])
    return list(images.values())


def _rows_text(objects: Objects, names: Sequence[str]) -> str:
    columns = coordinates(objects.corners), objects.labels.tolist(), objects.ignore.tolist()
    lines = zip(*columns, strict=True)
    return "".join([f"{xy} {names[label]} {hard:d}\n" for xy, label, hard in lines])


def label_text(sample: Sample, classes: Sequence[str]) -> str:
    return _rows_text(sample.objects, row_names(classes))


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    names = row_names(classes)
    for image in images:
        yield f"labelTxt/{escape_name(image.name)}.txt", _rows_text(image.objects, names)


def _write_results(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    lines: list[list[str]] = [[] for _ in classes]
    for image in images:
        name, found = " ".join(image.name.splitlines()), image.objects
        columns = found.labels.tolist(), found.scores.tolist(), coordinates(found.corners, 3)
        for label, score, xy in zip(*columns, strict=True):
            lines[label].append(f"{name} {score:.12g} {xy}\n")
    files = zip(result_stems(classes), lines, strict=True)
    return with_submission({f"{stem}.txt": "".join(own) for stem, own in files})


def _losses(objects: Objects, classes: Sequence[str]) -> Iterator[str]:
    used = set(objects.labels.tolist())
    if unused := [name for label, name in enumerate(classes) if label not in used]:
        yield f"Classes with no object were left out: {', '.join(unused)}."


_WRITER = Writer(_write, _write_results, keeps=("ignore",), losses=_losses)
FORMAT = Format(".txt", _recognises, _read, _WRITER, protocol="dota")
VERSIONS = {
    f"dota-v{version}": dataclasses.replace(
        FORMAT, writer=None, classes=classes, select=functools.partial(_of_version, version)
    )
    for version, classes in _CLASSES.items()
}
RESULTS = Format(
    ".txt",
    lambda files: bool(files) and all(map(_is_results, files)),
    _read_results,
    protocol="dota",
    join=_join_classes,
    holds_results=True,
)
