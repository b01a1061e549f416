"""roLabelImg: VOC files whose `robndbox` is a centre, a size and an angle in radians."""

import functools
from xml.etree.ElementTree import Element

from rotdet.labels.formats.base import Format, box_outline, containing, radians
from rotdet.labels.formats.markup import numbers_of, read_voc


def _outline(box: Element) -> list[float]:
    cx, cy, w, h, angle = numbers_of(box, "cx", "cy", "w", "h", "angle")
    return box_outline(cx, cy, w, h, radians(angle))


FORMAT = Format(
    ".xml",
    containing(b"</annotation>"),
    functools.partial(read_voc, tag="robndbox", outline=_outline),
)
