"""Shapes with a front, which is the edge from their first corner to their second."""

import math

from jaxtyping import Float, Int

from rotdet.arrays import Array, as_floats, columns
from rotdet.geometry.boxes import wrap_angle
from rotdet.geometry.dispatch import on_host


@on_host
def headings(corners: Float[Array, "*batch 4 2"]) -> Float[Array, "*batch"]:
    """The direction from a rectangle's centre to the middle of its first edge, from -pi to pi.

    The corners run clockwise on screen. In a skewed shape, the longer sides count for more.
    """
    xp, corners = as_floats(corners)
    a, b, c, d = (corners[..., index, :] for index in range(4))
    (x, y), (right_x, right_y) = columns(a + b - c - d, 2), columns(b + c - a - d, 2)
    return xp.arctan2(y - right_x, x + right_y)


@on_host
def quarter_turned(
    boxes: Float[Array, "*batch 5"], quarters: Int[Array, "*batch"]
) -> Float[Array, "*batch 5"]:
    """The same rectangles, with the first edge so many sides further clockwise."""
    xp, boxes, quarters = as_floats(boxes, quarters)
    cx, cy, w, h, theta = columns(boxes, 5)
    swap = quarters != 2 * xp.floor(quarters / 2)
    theta = wrap_angle(theta + quarters * (math.pi / 2), -math.pi, 2 * math.pi)
    return xp.stack([cx, cy, xp.where(swap, h, w), xp.where(swap, w, h), theta], axis=-1)


@on_host
def facing(
    boxes: Float[Array, "*batch 5"], directions: Float[Array, "*batch"]
) -> Float[Array, "*batch 5"]:
    """The same rectangles, written so that `to_corners` begins with the side that faces that way.

    Their heading is then theta - pi/2, and `w` is the length of their front.
    """
    xp, boxes, directions = as_floats(boxes, directions)
    return quarter_turned(boxes, xp.floor((directions - boxes[..., 4]) / (math.pi / 2) + 1.5))
