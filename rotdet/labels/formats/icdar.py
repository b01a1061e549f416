"""ICDAR 2015: `gt_<image>.txt`, with rows of `x1,y1,...,x4,y4,text`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rotdet.data.records import Sample
from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile, coordinates
from rotdet.labels.formats.rows import first_rows, numbers, refuse_leading_column, rows

_DONT_CARE = "###"
_LAYOUT = "x1,y1,x2,y2,x3,y3,x4,y4,text"
_CORNERS = re.compile(r'[\s,;|]*+(?:"?[-+.\w]++"?\s*+[,;|]?\s*+){8}')


def _recognises(files: Sequence[LabelFile]) -> bool:
    if any(file.path.name.lower().startswith("gt_") for file in files):
        return True
    return any(row[8:] == [_DONT_CARE] for row in first_rows(files))


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    sheet = ImageLabels(file, Path(re.sub(r"(?i)^gt_", "", file.path.name)))
    for number, fields, line in rows(file):
        with file.at(number):
            corners = _CORNERS.match(line)
            outline = numbers(fields, 8, _LAYOUT, corners[0] if corners else line)
            if corners is None:
                raise LabelError(f"expected `{_LAYOUT}`, but a field is empty.")
            refuse_leading_column(fields)
            text = line[corners.end() :].strip()
            sheet.add(outline, "text", fields[8:] == [_DONT_CARE])
            sheet.texts.append(text)
    yield sheet


def label_text(sample: Sample, classes: Sequence[str]) -> str:
    texts = sample.texts or [" ".join(classes[label].split()) for label in sample.labels]
    objects = zip(coordinates(sample.corners, 0), texts, sample.ignore, strict=True)
    return "".join(f"{','.join(xy)},{_DONT_CARE if hard else text}\n" for xy, text, hard in objects)


FORMAT = Format(".txt", _recognises, _read, protocol="icdar")
