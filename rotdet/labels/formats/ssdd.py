"""SSDD's rotated VOC: `rotated_bndbox`, with corners and with a box in degrees."""

import functools
import math
from xml.etree.ElementTree import Element

from rotdet.labels.formats.base import Format, box_outline, containing
from rotdet.labels.formats.markup import numbers_of, read_voc


def _outline(box: Element) -> list[float]:
    if box.find("x1") is not None:
        return numbers_of(box, *(f"{axis}{corner}" for corner in "1234" for axis in "xy"))
    names = [f"rotated_bbox_{name}" for name in ("cx", "cy", "w", "h", "theta")]
    cx, cy, w, h, degrees = numbers_of(box, *names)
    return box_outline(cx, cy, w, h, math.radians(degrees))


FORMAT = Format(
    ".xml",
    containing(b"<rotated_bndbox"),
    functools.partial(read_voc, tag="rotated_bndbox", outline=_outline),
)
