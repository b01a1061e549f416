"""Exact overlap of rotated boxes, with no sorting, branches or tolerances.

In box A's own frame, clamping B's outline into A leaves a closed curve around exactly their
intersection. Its area is the integral of clamp(x) d clamp(y), a closed form on each edge.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rotdet.arrays import Array, as_floats, columns, computed_once, namespace
from rotdet.geometry.dispatch import on_host

# Below this a divisor counts as zero; its inverse square still fits float32, as gradients need.
_TINY = 1e-12

# cx, cy, w, h, cos theta and sin theta. As separate arrays, XLA fuses them into one vector loop.
type Frames = Sequence[Array] | Array


def divide_or_zero(xp: Any, numerator: Array, denominator: Array) -> Array:
    """A quotient that is 0, with a finite gradient, where the denominator vanishes."""
    vanishes = xp.abs(denominator) < _TINY
    return xp.where(vanishes, 0, numerator / xp.where(vanishes, 1, denominator))


def frames(boxes: Float[Array, "*batch 5"]) -> Frames:
    xp, boxes = as_floats(boxes)
    *rest, theta = columns(boxes, 5)
    return *rest, computed_once(xp.cos(theta)), computed_once(xp.sin(theta))


def reach(boxes: Frames) -> Float[Array, "2 *batch"]:
    """Half the width and height of the upright box around each box."""
    w, h, cos, sin = map(abs, boxes[2:])
    return namespace(w).asarray([w * cos + h * sin, w * sin + h * cos]) / 2


def _clip(xp: Any, x: Array, low: Array, high: Array) -> Array:
    if xp is np:
        return np.minimum(np.maximum(x, low), high)
    # Each of these is one instruction; XLA's own minimum and maximum take three.
    x = xp.where(low > x, low, x)
    return xp.where(high < x, high, x)


def _or_one(xp: Any, divisor: Array, vanishes: Array) -> Array:
    return divisor + vanishes if xp is np else xp.where(vanishes, 1, divisor)  # Each one's faster.


def _seen_from(a: Frames, b: Frames) -> Frames:
    """B in the frame of A."""
    (xa, ya, _, _, cos_a, sin_a), (xb, yb, wb, hb, cos_b, sin_b) = a, b
    x, y = (xb - xa) * cos_a + (yb - ya) * sin_a, (yb - ya) * cos_a - (xb - xa) * sin_a
    return x, y, wb, hb, cos_a * cos_b + sin_a * sin_b, cos_a * sin_b - sin_a * cos_b


def _area(xp: Any, a: Frames, b: Frames) -> Array:
    (_, _, wa, ha, _, _), (x, y, wb, hb, cos, sin) = a, _seen_from(a, b)
    half_w, half_h = wa / 2, ha / 2
    wx, wy, hx, hy = wb * cos, wb * sin, -hb * sin, hb * cos
    xs = x - (wx + hx) / 2, x + (wx - hx) / 2, x + (wx + hx) / 2, x - (wx - hx) / 2
    ys = y - (wy + hy) / 2, y + (wy - hy) / 2, y + (wy + hy) / 2, y - (wy - hy) / 2
    clamped = [_clip(xp, corner, -half_h, half_h) for corner in ys]
    # A level edge adds no area, and an upright one has no length to share: any finite value does.
    slopes = (
        cos / _or_one(xp, sin, xp.abs(sin) < _TINY),
        -sin / _or_one(xp, cos, xp.abs(cos) < _TINY),
    )
    area = 0
    for edge in range(4):
        x_in, x_out = (
            xs[i] + (clamped[i] - ys[i]) * slopes[edge % 2] for i in (edge, (edge + 1) % 4)
        )
        left, right = _clip(xp, x_in, -half_w, half_w), _clip(xp, x_out, -half_w, half_w)
        run = x_out - x_in
        share_inside = (right - left) / _or_one(xp, run, run == 0)
        twice_mean_x = left + right + share_inside * ((x_in - left) + (x_out - right))
        area += twice_mean_x * (clamped[(edge + 1) % 4] - clamped[edge])
    # The four terms of separate boxes cancel only to rounding; a separating axis makes it exact.
    cos_size, sin_size = xp.abs(cos), xp.abs(sin)
    apart = (
        (2 * xp.abs(x) >= wa + wb * cos_size + hb * sin_size)
        | (2 * xp.abs(y) >= ha + wb * sin_size + hb * cos_size)
        | (2 * xp.abs(x * cos + y * sin) >= wb + wa * cos_size + ha * sin_size)
        | (2 * xp.abs(y * cos - x * sin) >= hb + wa * sin_size + ha * cos_size)
    )
    return xp.where(apart, 0, _clip(xp, _clip(xp, area / 2, 0, wa * ha), 0, wb * hb))


def _edge_inside(xp: Any, a: Frames, middle: Frames, along: Frames, length: Array) -> Frames:
    """How much of an edge lies in A, and the moment of that part about the edge's middle."""
    start, stop, share = -length / 2, length / 2, 1
    for at, step, side in zip(middle, along, a[2:4], strict=True):
        parallel = xp.abs(step) < 1e-7
        inverse = 1 / xp.where(parallel, 1, step)
        reach = xp.where(parallel, xp.inf, xp.abs(inverse) * side / 2)
        start, stop = (_clip(xp, -at * inverse + end, start, stop) for end in (-reach, reach))
        # An edge that lies on one of A's counts half, so equal boxes are at rest.
        depth = side / 2 - xp.abs(at)
        share *= xp.where(parallel, xp.where(xp.abs(depth) < 1e-6 * side, 0.5, depth > 0), 1)
    inside = computed_once(share * (stop - start))
    return inside, computed_once(inside * (start + stop) / 2)


def _area_gradient(xp: Any, a: Frames, b: Frames) -> list[Array]:
    """By B's five numbers: the area changes only where B's edges move inside A."""
    x, y, w, h, cos, sin = _seen_from(a, b)
    # The four edges lie along a leading axis, so that XLA compiles and computes each part once.
    turn = np.array([[1, 0, -1, 0], [0, 1, 0, -1]], x.dtype).reshape(2, 4, *[1] * x.ndim)
    out_x, out_y = turn[0] * cos - turn[1] * sin, turn[0] * sin + turn[1] * cos
    reach, length = (xp.where(turn[0] != 0, *sides) for sides in ((w / 2, h / 2), (h, w)))
    middle = x + reach * out_x, y + reach * out_y
    inside, moment = _edge_inside(xp, a, middle, (-out_y, out_x), length)
    along, across = inside[0] - inside[2], inside[1] - inside[3]
    by_centre = along * b[4] - across * b[5], along * b[5] + across * b[4]
    by_sides = (inside[0] + inside[2]) / 2, (inside[1] + inside[3]) / 2
    by_turn = -(moment[0] + moment[1] + moment[2] + moment[3])
    return [computed_once(part) for part in (*by_centre, *by_sides, by_turn)]


@functools.cache
def _traceable_intersection() -> Callable[[Array, Array], Array]:
    """Autodiff of `_area` would take seconds to compile and run a hundred times slower."""
    import jax
    import jax.numpy as jnp

    @jax.custom_jvp
    def area(a: Array, b: Array) -> Array:
        return computed_once(_area(jnp, frames(a), frames(b)))

    @area.defjvp
    def change(boxes: tuple[Array, Array], moves: tuple[Array, Array]) -> Any:
        a, b = map(frames, boxes)
        slopes = *_area_gradient(jnp, b, a), *_area_gradient(jnp, a, b)
        steps = *columns(moves[0], 5), *columns(moves[1], 5)
        return area(*boxes), sum(s * step for s, step in zip(slopes, steps, strict=True))

    return area


@on_host
def intersection(a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]) -> Array:
    """The area that two boxes share. Broadcasts, and is differentiable."""
    xp, a, b = as_floats(a, b)
    return _area(np, frames(a), frames(b)) if xp is np else _traceable_intersection()(a, b)


def _over_union(xp: Any, shared: Array, area_a: Array, area_b: Array) -> Array:
    union = area_a + area_b - shared
    return _clip(xp, shared / _or_one(xp, union, union == 0), 0, 1)


@on_host
def iou(a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]) -> Float[Array, "*batch"]:
    """Intersection over union. Broadcasts, is differentiable, and is 0 for empty boxes."""
    xp, a, b = as_floats(a, b)
    return _over_union(xp, intersection(a, b), a[..., 2] * a[..., 3], b[..., 2] * b[..., 3])


def iou_of_frames(a: Frames, b: Frames) -> Array:
    """`iou` for callers that meet the same boxes many times, and need no gradient."""
    xp, _ = as_floats(a[0])
    return _over_union(xp, _area(xp, a, b), a[2] * a[3], b[2] * b[3])
