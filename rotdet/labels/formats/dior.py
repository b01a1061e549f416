"""DIOR-R: VOC files whose `robndbox` names four corners."""

import functools
from xml.etree.ElementTree import Element

from rotdet.labels.formats.base import Format, containing
from rotdet.labels.formats.markup import numbers_of, read_voc

_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")


def _outline(box: Element) -> list[float]:
    return numbers_of(box, *(f"{axis}_{corner}" for corner in _CORNERS for axis in "xy"))


FORMAT = Format(
    ".xml",
    containing(b"<x_left_top"),
    functools.partial(read_voc, tag="robndbox", outline=_outline),
)
