"""ICDAR and its relatives: `gt_<image>.txt`, with rows of `x1,y1,...,xn,yn,text`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.files import escape_name
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    Writer,
    with_submission,
)
from rotdet.labels.formats.rows import is_number, numbers, refuse_leading_column, rows
from rotdet.labels.formats.shapes import coordinates

_DONT_CARE = "###"
_LAYOUT = "x1,y1,x2,y2,x3,y3,x4,y4,text"
_QUOTE_IT = "If that is the transcription, put it in double quotes."
_CORNERS = re.compile(r'[\s,;|]*+(?:"?[-+.\w]++"?\s*+[,;|]?\s*+){8}')
_COORDINATE = r'"?(-?(?:0|[1-9]\d*)(?:\.\d*)?)"?'
_FURTHER_NUMBER = re.compile(_COORDINATE + r"(?:\s*[,;|\t]\s*|\Z)")
_FURTHER_SPACED = re.compile(_COORDINATE + r"(?:\s+|\Z)")
# A number from 0 to 1, unless it begins a point.
_SCORE = re.compile(
    r'"?(0?\.\d+|[01](?:\.0*)?(?![,;|\s]+-?\d+[,;|\s])|\d\.?\d*e-\d+)"?(?:[,;|\s]+|\Z)'
)
_AMOUNT = re.compile(r"(\d{1,3}(,\d{3})+|\d+,\d\d?)([^\d,][^,]*)?")  # Such as 1,000 or 2,50 €.
_FLAG_FIRST = re.compile(r'"?([01])"?\s*[,;|\t]\s*(?!-?[\d.]+[,;|\t])(.+)')  # As in RCTW-17.
_FLAG_LAST = re.compile(r"([^\d\"].*[,;|\t] *)?[01]")
# MLT has a column for the script before the transcription.
_SCRIPTS = "Arabic|Latin|Chinese|Japanese|Korean|Bangla|Hindi|Symbols|Mixed|None"
_SCRIPT = re.compile(rf'("?)(?:{_SCRIPTS})\1\s*[,;|\t]\s*(?=.)', re.I)
_DONT_CARE_END = re.compile(r'(^|[,;|\s])"?#{3,}"?[,;|\s]*$')


def _has_dont_care(file: LabelFile) -> bool:
    if _DONT_CARE.encode() not in file.content:
        return False
    lines = file.content[: 1 << 16].decode("utf-8-sig", "replace").splitlines()
    return any(re.match(r'\s*"?-?\d', line) and _DONT_CARE_END.search(line) for line in lines)


def _recognises(files: Sequence[LabelFile]) -> bool:
    return any(
        file.path.name.lower().startswith("gt_")
        or file.path.parent.name.lower().endswith("_gts")  # DBNet's layout.
        or _has_dont_care(file)
        for file in files
    )


def _longer_outline(corners: list[float], rest: str, spaced: bool) -> tuple[list[float], str]:
    """The whole outline and the transcription, given the first four corners and what follows."""
    ends, further = [0], []
    while found := (_FURTHER_SPACED if spaced else _FURTHER_NUMBER).match(rest, ends[-1]):
        if found[0].count('"') == 1:  # A quoted transcription that begins with a number.
            break
        further.append(float(found[1]))
        ends.append(found.end())
    if len(further) < 2:
        return corners, rest
    xs, ys = corners[::2], corners[1::2]
    reach = 2 * max(max(xs) - min(xs), max(ys) - min(ys))
    near = abs(further[0] - xs[3]) <= reach and abs(further[1] - ys[3]) <= reach
    count, text_follows = len(further), ends[-1] < len(rest)
    if _AMOUNT.fullmatch(rest) or (spaced and count < 4 and not near):
        if not near or count % 2 or text_follows:
            return corners, rest
    elif count == 24 and not text_follows and min(corners[4:6]) < min(corners[:2]) / 2:
        raise LabelError("seems to hold a box and offsets from it, as CTW1500's do. Add them up.")
    elif (near or count >= 4) and not (count % 2 and text_follows):
        count -= count % 2  # An odd number at the end is the transcription.
        return corners + further[:count], rest[ends[count] :]
    raise LabelError(
        f"has {rest[:40]!r} after four corners, which may be more of them. {_QUOTE_IT}"
    )


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"') if is_quoted else text


def _has_flags(rests: list[str]) -> bool:
    """Whether a column of difficult flags comes before the transcriptions."""
    if len(rests) > 1 and all(map(_FLAG_LAST.fullmatch, rests)):
        raise LabelError(
            f"every row ends in 0 or 1, which may be a flag. Write {_DONT_CARE} as the "
            f"transcription of objects to ignore. {_QUOTE_IT}"
        )
    flagged = [found for rest in rests if (found := _FLAG_FIRST.fullmatch(rest))]
    if len(flagged) < len(rests) or all(map(_AMOUNT.fullmatch, rests)):
        return False
    if len(rests) == 1 and flagged[0][1] == "1" and flagged[0][2][0] not in '"#':
        raise LabelError(f"has {rests[0][:40]!r} after the corners: 1 may be a flag. {_QUOTE_IT}")
    return True


def _split_rows(file: LabelFile) -> Iterator[tuple[int, list[float], str, bool]]:
    """Each row's line, four corners and remaining text, and whether only spaces part its fields."""
    for number, fields, line in rows(file):
        with file.at(number):
            outline = numbers(fields, 8, _LAYOUT, line)
            if (corners := _CORNERS.match(line)) is None:
                raise LabelError(f"expected `{_LAYOUT}`, but a field is empty.")
            if len(fields) < 11 or not is_number(fields[9]):  # Not a longer outline.
                refuse_leading_column(fields)
            rest = line[corners.end() :].strip()
            yield number, outline, rest, not re.search(r"[,;|\t]", corners[0])


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    labels = ImageLabels.named_after(file, "gt_")
    found = list(_split_rows(file))
    # A spreadsheet's empty last column leaves a separator at the end of every row.
    if len(found) > 1 and all(rest.endswith((",", ";")) for _, _, rest, _ in found):
        found = [(line, xy, rest.rstrip(",;"), spaced) for line, xy, rest, spaced in found]
    has_flags = bool(found) and _has_flags([rest for _, _, rest, _ in found])
    for number, outline, text, spaced in found:
        with file.at(number):
            difficult = False
            if has_flags and (flagged := _FLAG_FIRST.fullmatch(text)):
                difficult, text = flagged[1] == "1", flagged[2]
            else:
                outline, text = _longer_outline(outline, text, spaced)
            text = _unquoted(text[script.end() :] if (script := _SCRIPT.match(text)) else text)
            ignore = difficult or _DONT_CARE_END.search(text) is not None
            labels.add(outline, "text", ignore, texts=text)
    yield labels


def _read_results(file: LabelFile) -> Iterator[ImageLabels]:
    labels = ImageLabels.named_after(file, "res_")
    labels.image = Path(unquote(labels.image.name).replace("/", "_"))
    for number, corners, rest, spaced in _split_rows(file):
        with file.at(number):
            outline, score = corners, _SCORE.match(rest)
            if not score:
                outline, rest = _longer_outline(corners, rest, spaced)
                score = _SCORE.match(rest)
            text = _unquoted(rest[score.end() :] if score else rest)
            labels.add(outline, "text", scores=float(score[1]) if score else None, texts=text)
    yield labels


def _transcription(text: str) -> str:
    """Text that could pass for further columns is put in quotes, which ICDAR's script removes."""
    text = " ".join(text.splitlines())
    is_plain = not re.search(r'[,;|\t]|^"|^[01]$', text)
    return text if is_plain else '"{}"'.format(text.replace('"', '""'))


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    for image in images:
        objects = image.objects
        texts = objects.texts if any(objects.texts) else [classes[i] for i in objects.labels]
        columns = coordinates(objects.corners, 0, ","), texts, objects.ignore
        lines = (
            f"{xy},{_DONT_CARE if hard else _transcription(text)}\n"
            for xy, text, hard in zip(*columns, strict=True)
        )
        yield f"labels/gt_{escape_name(image.name)}.txt", "".join(lines)


def _write_results(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    files = {}
    for image in images:
        # The server refuses a file with any outline that is not clockwise, in whole pixels.
        corners = geometry.order_corners(image.objects.corners.round())
        lines = coordinates(corners[geometry.signed_area(corners) > 0], 0, ",")
        files[f"res_{escape_name(image.name)}.txt"] = "".join(f"{line}\n" for line in lines)
    return with_submission(files)


def _losses(objects: Objects, classes: Sequence[str]) -> Iterator[str]:
    if rounded := (np.abs(objects.corners - objects.corners.round()) > 1e-6).any(axis=(1, 2)).sum():
        yield f"ICDAR has whole pixels: {rounded} outlines were rounded."
    if tuple(classes) != ("text",):
        yield "ICDAR has no classes: their names became the text, which reads back as one class."


_WRITER = Writer(_write, _write_results, keeps=("ignore", "texts"), losses=_losses)
FORMAT = Format(".txt", _recognises, _read, _WRITER, protocol="icdar")
RESULTS = Format(
    ".txt",
    lambda files: bool(files) and all(f.path.name.lower().startswith("res_") for f in files),
    _read_results,
    protocol="icdar",
    holds_results=True,
)
