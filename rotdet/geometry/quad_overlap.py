"""Exact overlap of general quadrilaterals, concave ones included.

A polygon is a signed sum of the regions under its edges, so two polygons share the signed sum
over pairs of edges of the integral of min(ya, yb) dx. Over closed outlines only the term
-|ya - yb| / 2 of that minimum survives, and it has a closed form.
"""

from typing import Any

from jaxtyping import Float

from rotdet.arrays import Array, as_floats
from rotdet.geometry.dispatch import on_host
from rotdet.geometry.overlap import divide_or_zero
from rotdet.geometry.polygons import order_corners, signed_area


def _edges(xp: Any, quads: Array, origin: Array) -> list[tuple[Array, Array, Array, Array]]:
    """Each edge's first x, first y, last x and slope."""
    x = [quads[..., corner, 0] - origin[..., 0] for corner in (0, 1, 2, 3, 0)]
    y = [quads[..., corner, 1] - origin[..., 1] for corner in (0, 1, 2, 3, 0)]
    return [
        (x[i], y[i], x[i + 1], divide_or_zero(xp, y[i + 1] - y[i], x[i + 1] - x[i]))
        for i in range(4)
    ]


def _ordered_intersection(xp: Any, a: Array, b: Array) -> Array:
    origin = a[..., 0, :]
    edges_b = _edges(xp, b, origin)
    total = 0
    for xa, ya, end_a, slope_a in _edges(xp, a, origin):
        low, high = xp.minimum(xa, end_a), xp.maximum(xa, end_a)
        between = 0
        for xb, yb, end_b, slope_b in edges_b:
            start, stop = xp.clip(xb, low, high), xp.clip(end_b, low, high)
            first = (ya + (start - xa) * slope_a) - (yb + (start - xb) * slope_b)
            last = (ya + (stop - xa) * slope_a) - (yb + (stop - xb) * slope_b)
            spread = xp.abs(first) + xp.abs(last)
            mean_gap = spread / 2 + divide_or_zero(xp, xp.minimum(first * last, 0), spread)
            between += (stop - start) * mean_gap
        total -= xp.sign(end_a - xa) * between / 2
    smaller = xp.minimum(signed_area(a), signed_area(b))
    # Separate outlines cancel only to rounding, which must not count as an overlap.
    return xp.where(total > 32 * xp.finfo(a.dtype).eps * smaller, xp.minimum(total, smaller), 0)


@on_host
def quad_intersection(a: Float[Array, "*#batch 4 2"], b: Float[Array, "*#batch 4 2"]) -> Array:
    """The area that two quadrilaterals share, whatever the order of their corners."""
    xp, a, b = as_floats(a, b)
    return _ordered_intersection(xp, order_corners(a), order_corners(b))


@on_host
def quad_iou(
    a: Float[Array, "*#batch 4 2"], b: Float[Array, "*#batch 4 2"]
) -> Float[Array, "*batch"]:
    """Intersection over union of quadrilaterals, whatever the order of their corners."""
    xp, a, b = as_floats(a, b)
    a, b = order_corners(a), order_corners(b)
    shared = _ordered_intersection(xp, a, b)
    return xp.minimum(divide_or_zero(xp, shared, signed_area(a) + signed_area(b) - shared), 1)
