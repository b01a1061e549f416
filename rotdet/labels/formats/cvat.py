"""CVAT for images: one XML file, with boxes turned clockwise in degrees, and polygons."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from rotdet.labels.formats.base import (
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    box_outline,
    containing,
)
from rotdet.labels.formats.markup import line_of, numbers_of, parse, size_of, text_of
from rotdet.labels.formats.rows import flag, numbers


def _outline(shape: Element) -> list[float]:
    if shape.tag == "polygon":
        fields = re.split(r"[,;]", text_of(shape, "points"))
        return numbers(fields, len(fields), 'points="x1,y1;x2,y2;..."')
    left, top, right, bottom = numbers_of(shape, "xtl", "ytl", "xbr", "ybr")
    (degrees,) = numbers_of(shape, "rotation") if "rotation" in shape.attrib else (0,)
    centre = (left + right) / 2, (top + bottom) / 2
    return box_outline(*centre, right - left, bottom - top, math.radians(degrees))


def _is_ignored(shape: Element) -> bool:
    return any(
        attribute.get("name", "").lower() in ("difficult", "ignore")
        and flag((attribute.text or "").strip())
        for attribute in shape.iter("attribute")
    )


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    root = parse(file, "annotations")
    if (track := root.find("track")) is not None:
        raise LabelError('holds video tracks. Export it as "CVAT for images".', line_of(track))
    classes = [text_of(label, "name") for label in root.iterfind("meta//labels/label")]
    for image in root.iterfind("image"):
        name = Path(text_of(image, "name").replace("\\", "/"))
        sheet = ImageLabels(file, name, size_of(image, "width", "height"), classes=classes)
        for shape in image:
            with file.at(line_of(shape)):
                if shape.tag in ("box", "polygon"):
                    sheet.add(_outline(shape), text_of(shape, "label"), _is_ignored(shape))
                elif shape.tag != "tag":
                    file.note(
                        f"skipped a <{shape.tag}>: only boxes and polygons are read.", file.line
                    )
        yield sheet


FORMAT = Format(".xml", containing(b"</annotations>"), _read)
