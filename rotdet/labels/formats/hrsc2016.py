"""HRSC2016: XML files of `HRSC_Object`s, which all count as ships."""

from collections.abc import Iterator

from rotdet.labels.formats.base import (
    Format,
    ImageLabels,
    LabelFile,
    box_outline,
    containing,
    radians,
)
from rotdet.labels.formats.markup import is_difficult, line_of, numbers_of, parse, size_of


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    root = parse(file, "hrsc_image")
    sheet = ImageLabels.named_after(file)
    sheet.size = size_of(root, "img_sizewidth", "img_sizeheight")
    for item in root.iter("hrsc_object"):
        with file.at(line_of(item)):
            names = [f"mbox_{name}" for name in ("cx", "cy", "w", "h", "ang")]
            cx, cy, w, h, angle = numbers_of(item, *names)
            sheet.add(box_outline(cx, cy, w, h, radians(angle)), "ship", is_difficult(item))
    yield sheet


FORMAT = Format(".xml", containing(b"<hrsc_image"), _read, protocol="dota")
