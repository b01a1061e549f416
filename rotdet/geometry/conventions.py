"""Converters between rotdet's le90 boxes and other angle conventions."""

import math
from typing import NamedTuple

from jaxtyping import Float

from rotdet.arrays import Array, as_floats, columns
from rotdet.errors import unknown
from rotdet.geometry.boxes import to_le90, wrap_angle
from rotdet.geometry.dispatch import on_host


class Convention(NamedTuple):
    """How a library writes the fifth number of a box."""

    start: float  # Where its range begins, in clockwise radians.
    long_edge: bool = True  # w >= h over a half turn; otherwise any sides over a quarter turn.
    per_radian: float = 1.0  # Its unit; negative where it turns counter-clockwise.
    closed_above: bool = False  # The range includes its end rather than its start.


_DEGREES = 180 / math.pi

CONVENTIONS = {
    "le90": Convention(-math.pi / 2),
    "le135": Convention(-math.pi / 4),
    "le180": Convention(-math.pi),
    "oc": Convention(-math.pi / 2, long_edge=False),
    "opencv": Convention(-math.pi / 2, long_edge=False, per_radian=_DEGREES),
    "opencv_4.5.1": Convention(0.0, long_edge=False, per_radian=_DEGREES, closed_above=True),
    "mmrotate_oc": Convention(0.0, long_edge=False, closed_above=True),
    "mmrotate": Convention(-math.pi / 2),
    "detectron2": Convention(-math.pi / 2, per_radian=-_DEGREES),
    "torchvision": Convention(-math.pi / 2, per_radian=-_DEGREES),
    "ultralytics": Convention(-math.pi / 4),
}


def _lookup(name: str) -> Convention:
    if name not in CONVENTIONS:
        raise unknown("angle convention", name, CONVENTIONS)
    return CONVENTIONS[name]


@on_host
def to_convention(boxes: Float[Array, "*batch 5"], name: str) -> Float[Array, "*batch 5"]:
    """The same rectangles as the convention or library `name` writes them."""
    convention = _lookup(name)
    xp, boxes = as_floats(boxes)
    cx, cy, w, h, theta = columns(to_le90(boxes) if convention.long_edge else boxes, 5)
    period = math.pi if convention.long_edge else math.pi / 2
    if convention.closed_above:
        angle = -wrap_angle(-theta, -convention.start - period, period)
    else:
        angle = wrap_angle(theta, convention.start, period)
    swap = xp.round((theta - angle) / (math.pi / 2)) % 2 == 1
    w, h = xp.where(swap, h, w), xp.where(swap, w, h)
    return xp.stack([cx, cy, w, h, angle * convention.per_radian], axis=-1)


@on_host
def from_convention(boxes: Float[Array, "*batch 5"], name: str) -> Float[Array, "*batch 5"]:
    """le90 boxes from those of `name`. Angles outside its usual range are accepted."""
    xp, boxes = as_floats(boxes)
    *rest, angle = columns(boxes, 5)
    return to_le90(xp.stack([*rest, angle / _lookup(name).per_radian], axis=-1))
