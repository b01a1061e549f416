"""Distances between boxes seen as Gaussians, in closed form.

No matrix is built or inverted, and sums have positive terms, so thin boxes keep their precision.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.arrays import computed_once
from rotdet.losses.common import accepts_numpy, unpack

type Boxes = Float[Array, "*#batch 5"]


@jax.custom_jvp
def _cos_sin(theta: Array) -> tuple[Array, Array]:
    """Computed once for a value and all its derivatives: they are most of a divergence's time."""
    return computed_once(jnp.cos(theta)), computed_once(jnp.sin(theta))


@_cos_sin.defjvp
def _turn(angles: tuple[Array], turns: tuple[Array]) -> tuple[Any, Any]:
    cos, sin = _cos_sin(*angles)
    return (cos, sin), (-sin * turns[0], cos * turns[0])


def _squared_cos_sin(theta: Array) -> tuple[Array, Array]:
    cos, sin = _cos_sin(theta)
    return cos**2, sin**2


def _at_least(value: Array, least: float) -> Array:
    """Undoes rounding below a true minimum. `jnp.maximum` would also cut the derivatives there."""
    return value + jax.lax.stop_gradient(jnp.maximum(least - value, 0))


def _in_frame(dx: Array, dy: Array, theta: Array) -> tuple[Array, Array]:
    cos, sin = _cos_sin(theta)
    return dx * cos + dy * sin, dy * cos - dx * sin


@accepts_numpy
def kl_divergence(a: Boxes, b: Boxes) -> Float[Array, "*batch"]:
    """D(a||b), the Kullback-Leibler divergence (arXiv:2106.01883). Scale invariant."""
    xa, ya, wa, ha, theta_a = unpack(a)
    xb, yb, wb, hb, theta_b = unpack(b)
    u, v = _in_frame(xa - xb, ya - yb, theta_b)
    cos2, sin2 = _squared_cos_sin(theta_a - theta_b)
    centre = 2 * ((u / wb) ** 2 + (v / hb) ** 2)
    aligned, crossed = (wa / wb) ** 2 + (ha / hb) ** 2, (wa / hb) ** 2 + (ha / wb) ** 2
    trace = cos2 * aligned + sin2 * crossed
    return centre + _at_least(trace / 2 - 1 - jnp.log(wa / wb * (ha / hb)), 0)


@accepts_numpy
def wasserstein_squared(a: Boxes, b: Boxes) -> Float[Array, "*batch"]:
    """The squared 2-Wasserstein distance, in pixels squared (arXiv:2101.11952)."""
    xa, ya, wa, ha, theta_a = unpack(a)
    xb, yb, wb, hb, theta_b = unpack(b)
    cos2, sin2 = _squared_cos_sin(theta_a - theta_b)
    root = jnp.sqrt(cos2 * (wa * wb + ha * hb) ** 2 + sin2 * (wa * hb + ha * wb) ** 2)
    # (squares - 2 root) / 4, times its conjugate so that nothing large cancels.
    aligned = ((wa - wb) ** 2 + (ha - hb) ** 2) * ((wa + wb) ** 2 + (ha + hb) ** 2)
    crossed = ((wa - hb) ** 2 + (ha - wb) ** 2) * ((wa + hb) ** 2 + (ha + wb) ** 2)
    squares = wa**2 + ha**2 + wb**2 + hb**2
    shape = (cos2 * aligned + sin2 * crossed) / (4 * (squares + 2 * root))
    return (xa - xb) ** 2 + (ya - yb) ** 2 + shape


def _mixture_terms(a: Boxes, b: Boxes) -> tuple[Array, Array]:
    """e' M^-1 e and det M / sqrt(det A det B), for the mean covariance M and centre offset e."""
    xa, ya, wa, ha, theta_a = unpack(a)
    xb, yb, wb, hb, theta_b = unpack(b)
    cos2, sin2 = _squared_cos_sin(theta_a - theta_b)

    def with_inverse(ratio: Array) -> Array:
        return ratio + 1 / ratio

    long_a, long_b = wa / ha, wb / hb
    spread = (
        with_inverse(wa / wb * (ha / hb))
        + cos2 * with_inverse(long_a / long_b)
        + sin2 * with_inverse(long_a * long_b)
    ) / 4
    ua, va = _in_frame(xa - xb, ya - yb, theta_a)
    ub, vb = _in_frame(xa - xb, ya - yb, theta_b)
    offset = (ua**2 / long_a + va**2 * long_a) / (wb * hb)
    offset += (ub**2 / long_b + vb**2 * long_b) / (wa * ha)
    return 2 * offset / spread, _at_least(spread, 1)


@accepts_numpy
def js_divergence(a: Boxes, b: Boxes) -> Float[Array, "*batch"]:
    """The mean of D(a||m) and D(b||m), where m has their average mean and covariance."""
    offset, spread = _mixture_terms(a, b)
    return offset / 8 + jnp.log(spread) / 2


@accepts_numpy
def bhattacharyya(a: Boxes, b: Boxes) -> Float[Array, "*batch"]:
    """The Bhattacharyya distance with ProbIoU's variances, w^2 / 12 and h^2 / 12."""
    offset, spread = _mixture_terms(a, b)
    return 3 * offset / 8 + jnp.log(spread) / 2


@accepts_numpy
def kalman_overlap(a: Boxes, b: Boxes) -> Float[Array, "*batch"]:
    """KFIoU: the overlap of the two shapes by the product of their Gaussians, at most 1/3."""
    _, _, wa, ha, _ = unpack(a)
    _, _, wb, hb, _ = unpack(b)
    ratio = jnp.sqrt(wa / wb * (ha / hb))
    return 1 / (2 * jnp.sqrt(_mixture_terms(a, b)[1]) * (ratio + 1 / ratio) - 1)
