"""Exact overlap of rotated boxes, with no sorting, branches or tolerances.

In box A's own frame, clamping B's outline into A leaves a closed curve around exactly their
intersection. Its area is the integral of clamp(x) d clamp(y), a closed form on each edge.
"""

from typing import Any

from jaxtyping import Float

from rotdet.arrays import Array, as_floats, columns
from rotdet.geometry.dispatch import run_compiled

# Below this a divisor counts as zero; its inverse square still fits float32, as gradients need.
_TINY = 1e-12


def divide_or_zero(xp: Any, numerator: Array, denominator: Array) -> Array:
    """A quotient that is 0, with a finite gradient, where the denominator vanishes."""
    vanishes = xp.abs(denominator) < _TINY
    return xp.where(vanishes, 0, numerator / xp.where(vanishes, 1, denominator))


def _clamped_edge_area(
    xp: Any, x: Array, y: Array, dx: Array, dy: Array, half_w: Array, half_h: Array
) -> Array:
    """The integral of clamp(x) d clamp(y) from (x, y) to (x + dx, y + dy)."""
    y_in, y_out = xp.clip(y, -half_h, half_h), xp.clip(y + dy, -half_h, half_h)
    slope = divide_or_zero(xp, dx, dy)
    x_in, x_out = x + (y_in - y) * slope, x + dx + (y_out - (y + dy)) * slope
    left, right = xp.clip(x_in, -half_w, half_w), xp.clip(x_out, -half_w, half_w)
    share_inside = divide_or_zero(xp, right - left, x_out - x_in)
    mean_x = (left + right + share_inside * ((x_in - left) + (x_out - right))) / 2
    return mean_x * (y_out - y_in)


def intersection(a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]) -> Array:
    """The area that two boxes share. Broadcasts, and is differentiable."""
    xp, a, b = as_floats(a, b)
    xa, ya, wa, ha, theta_a = columns(a, 5)
    xb, yb, wb, hb, theta_b = columns(b, 5)
    # Separate arrays with no axis of corners let XLA fuse all this into one vector loop.
    cos_a, sin_a, cos_b, sin_b = xp.cos(theta_a), xp.sin(theta_a), xp.cos(theta_b), xp.sin(theta_b)
    cos, sin = cos_a * cos_b + sin_a * sin_b, cos_a * sin_b - sin_a * cos_b
    x, y = (xb - xa) * cos_a + (yb - ya) * sin_a, (yb - ya) * cos_a - (xb - xa) * sin_a
    wx, wy, hx, hy = wb * cos, wb * sin, -hb * sin, hb * cos
    x0, y0 = x - (wx + hx) / 2, y - (wy + hy) / 2
    x2, y2 = x + (wx + hx) / 2, y + (wy + hy) / 2
    half_w, half_h = wa / 2, ha / 2
    area = (
        _clamped_edge_area(xp, x0, y0, wx, wy, half_w, half_h)
        - _clamped_edge_area(xp, x0, y0, hx, hy, half_w, half_h)
        + _clamped_edge_area(xp, x2, y2, -wx, -wy, half_w, half_h)
        - _clamped_edge_area(xp, x2, y2, -hx, -hy, half_w, half_h)
    )
    # The four terms of separate boxes cancel only to rounding; a separating axis makes it exact.
    cos_size, sin_size = xp.abs(cos), xp.abs(sin)
    apart = (
        (2 * xp.abs(x) >= wa + wb * cos_size + hb * sin_size)
        | (2 * xp.abs(y) >= ha + wb * sin_size + hb * cos_size)
        | (2 * xp.abs(x * cos + y * sin) >= wb + wa * cos_size + ha * sin_size)
        | (2 * xp.abs(y * cos - x * sin) >= hb + wa * sin_size + ha * cos_size)
    )
    return xp.where(apart, 0, xp.clip(area, 0, xp.minimum(wa * ha, wb * hb)))


def iou(a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]) -> Float[Array, "*batch"]:
    """Intersection over union. Broadcasts, is differentiable, and is 0 for empty boxes."""
    xp, a, b = as_floats(a, b)
    shared = intersection(a, b)
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared
    return xp.minimum(divide_or_zero(xp, shared, union), 1)


def _all_pairs(a: Array, b: Array) -> Array:
    return iou(a[:, None], b[None])


def pairwise_iou(a: Float[Array, "n 5"], b: Float[Array, "m 5"]) -> Float[Array, "n m"]:
    """IoU of every box in `a` with every box in `b`."""
    _, a, b = as_floats(a, b)
    a, b = (boxes.reshape(0, 5) if boxes.size == 0 else boxes for boxes in (a, b))
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"Expected shapes (n, 5) and (m, 5), got {a.shape} and {b.shape}.")
    return run_compiled(_all_pairs, (a, b), (len(a), len(b)))
