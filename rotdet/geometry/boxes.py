"""Transforms of single boxes."""

import math

from jaxtyping import Float

from rotdet.arrays import Array, as_floats, columns
from rotdet.geometry.dispatch import on_host


@on_host
def wrap_angle(
    theta: Float[Array, "*batch"], start: float = -math.pi / 2, period: float = math.pi
) -> Float[Array, "*batch"]:
    """The angle that equals `theta` modulo `period` and lies in [start, start + period)."""
    xp, theta = as_floats(theta)
    wrapped = theta - period * xp.floor((theta - start) / period)
    # Rounding can land a hair outside either end.
    wrapped = xp.where(wrapped >= start + period, wrapped - period, wrapped)
    return xp.where(wrapped < start, start, wrapped)


@on_host
def to_le90(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 5"]:
    """The same rectangles with w >= h and theta in [-pi/2, pi/2)."""
    xp, boxes = as_floats(boxes)
    cx, cy, w, h, theta = columns(boxes, 5)
    swap = w < h
    theta = wrap_angle(xp.where(swap, theta + math.pi / 2, theta))
    return xp.stack([cx, cy, xp.where(swap, h, w), xp.where(swap, w, h), theta], axis=-1)


@on_host
def to_corners(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 4 2"]:
    """Corners, clockwise on screen, starting from the top left of the unrotated box."""
    xp, boxes = as_floats(boxes)
    cx, cy, w, h, theta = (column[..., None] for column in columns(boxes, 5))
    along = w * xp.asarray([-0.5, 0.5, 0.5, -0.5], boxes.dtype)
    across = h * xp.asarray([-0.5, -0.5, 0.5, 0.5], boxes.dtype)
    cos, sin = xp.cos(theta), xp.sin(theta)
    return xp.stack([cx + (along * cos - across * sin), cy + (along * sin + across * cos)], -1)


@on_host
def bounds(points: Float[Array, "*batch points 2"]) -> Float[Array, "*batch 4"]:
    """The upright box `(left, top, right, bottom)` around each set of points."""
    xp, points = as_floats(points)
    # With the short axis first, NumPy reduces whole rows at a time.
    points = xp.moveaxis(points, -2, 0).copy()
    return xp.concatenate([points.min(0), points.max(0)], axis=-1)


@on_host
def to_gaussian(
    boxes: Float[Array, "*batch 5"],
) -> tuple[Float[Array, "*batch 2"], Float[Array, "*batch 2 2"]]:
    """Mean and covariance of each box's Gaussian (arXiv:2106.01883).

    The standard deviations are half the sides, so a side of zero makes it singular.
    """
    xp, boxes = as_floats(boxes)
    _, _, w, h, theta = columns(boxes, 5)
    cos, sin = xp.cos(theta), xp.sin(theta)
    along, across = w * w / 4, h * h / 4
    # Written out, since accelerators round matrix products below float32.
    shear = (along - across) * cos * sin
    top = xp.stack([along * cos * cos + across * sin * sin, shear], axis=-1)
    bottom = xp.stack([shear, along * sin * sin + across * cos * cos], axis=-1)
    return boxes[..., :2], xp.stack([top, bottom], axis=-2)
