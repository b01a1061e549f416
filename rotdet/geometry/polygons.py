"""Polygons: their area, the order of their corners, and the box that encloses them."""

import numpy as np
from jaxtyping import Float

from rotdet.arrays import Array, as_floats, columns
from rotdet.geometry.boxes import to_le90
from rotdet.geometry.dispatch import on_host

_CHUNK = 2048  # NumPy has no fusion, so its temporaries are kept small instead.


@on_host
def signed_area(points: Float[Array, "*batch points 2"]) -> Float[Array, "*batch"]:
    """Area of a simple polygon: positive if it runs clockwise on screen."""
    xp, points = as_floats(points)
    x, y = columns(points - points[..., :1, :], 2)
    return xp.sum(x[..., :-1] * y[..., 1:] - x[..., 1:] * y[..., :-1], axis=-1) / 2


@on_host
def order_corners(quads: Float[Array, "*batch 4 2"]) -> Float[Array, "*batch 4 2"]:
    """The same corners, untangled and clockwise on screen. The first stays first."""
    xp, quads = as_floats(quads)
    if quads.shape[-2:] != (4, 2):
        raise ValueError(f"Expected corners of shape (..., 4, 2), got {quads.shape}.")
    x, y = columns(xp.roll(quads, -1, axis=-2) - quads, 2)
    turns = x * xp.roll(y, -1, axis=-1) - y * xp.roll(x, -1, axis=-1)
    _, at_c, at_d, at_a = columns(turns, 4)
    at_b = turns[..., 0]
    # A bow tie turns one way at two neighbouring corners and the other way at the rest.
    crossed = (at_a * at_c < 0) & (at_b * at_d < 0)
    ab_crosses_cd = (at_b * at_c > 0)[..., None, None]
    untangled = xp.where(ab_crosses_cd, quads[..., [0, 2, 1, 3], :], quads[..., [0, 1, 3, 2], :])
    quads = xp.where(crossed[..., None, None], untangled, quads)
    backwards = (signed_area(quads) < 0)[..., None, None]
    return xp.where(backwards, quads[..., [0, 3, 2, 1], :], quads)


@on_host
def from_points(points: Float[Array, "*batch points 2"]) -> Float[Array, "*batch 5"]:
    """The le90 box of least area around each set of points, in any order.

    Time and memory grow with the square of the number of points in a set.
    """
    xp, points = as_floats(points)
    if xp is np and points.ndim == 3 and len(points) > _CHUNK:
        return np.concatenate(
            [from_points(points[i : i + _CHUNK]) for i in range(0, len(points), _CHUNK)]
        )
    origin = points[..., 0, :]
    x, y = columns(points - origin[..., None, :], 2)

    # One side of the best box lies along a hull edge. Seen from a hull vertex, the next vertex
    # is the point that lies furthest round from the centroid, so each point offers one edge.
    dx, dy = x[..., None, :] - x[..., None], y[..., None, :] - y[..., None]
    inward_x, inward_y = dx.mean(-1, keepdims=True), dy.mean(-1, keepdims=True)
    turn = xp.arctan2(inward_x * dy - inward_y * dx, inward_x * dx + inward_y * dy)
    follower = xp.argmax(xp.where((dx == 0) & (dy == 0), -xp.inf, turn), axis=-1)
    edge_x = xp.take_along_axis(x, follower, axis=-1) - x
    edge_y = xp.take_along_axis(y, follower, axis=-1) - y
    theta = xp.arctan2(edge_y, xp.where((edge_x == 0) & (edge_y == 0), 1, edge_x))

    cos, sin = xp.cos(theta), xp.sin(theta)
    x, y = xp.moveaxis(x, -1, 0)[..., None], xp.moveaxis(y, -1, 0)[..., None]
    u, v = x * cos + y * sin, y * cos - x * sin
    u_low, v_low = u.min(0), v.min(0)
    w, h = u.max(0) - u_low, v.max(0) - v_low
    u, v = u_low + w / 2, v_low + h / 2
    cx, cy = origin[..., :1] + (u * cos - v * sin), origin[..., 1:] + (u * sin + v * cos)
    best = xp.argmin(w * h, axis=-1)[..., None, None]
    candidates = xp.stack([cx, cy, w, h, theta], axis=-1)
    return to_le90(xp.take_along_axis(candidates, best, axis=-2)[..., 0, :])
