"""MSRA-TD500: `<image>.gt`, with rows of `index difficult x y w h theta`."""

from collections.abc import Iterator

from rotdet.labels.formats.base import (
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    box_outline,
    radians,
)
from rotdet.labels.formats.rows import numbers, rows

_LAYOUT = "index difficult x y w h theta"


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    labels = ImageLabels.named_after(file)
    for number, fields, line in rows(file):
        with file.at(number):
            _, difficult, x, y, w, h, theta = numbers(fields, 7, _LAYOUT, line)
            if len(fields) > 7:
                raise LabelError(f"expected `{_LAYOUT}`, but found {len(fields)} fields.")
            # (x, y) is the top left before the box is turned about its centre.
            labels.add(
                box_outline(x + w / 2, y + h / 2, w, h, radians(theta)), "text", difficult != 0
            )
    yield labels


# Two test images carry an EXIF rotation, yet all labels are on the stored pixels.
FORMAT = Format(".gt", bool, _read, protocol="icdar", apply_exif=False)
