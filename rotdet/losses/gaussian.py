"""Losses on boxes seen as Gaussians. They ignore the angle convention."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.errors import InputError
from rotdet.losses.common import accepts_numpy, choose, huber, offset_units, safe_sqrt, unpack
from rotdet.losses.divergences import (
    Boxes,
    bhattacharyya,
    js_divergence,
    kalman_overlap,
    kl_divergence,
    wasserstein_squared,
)

_TRANSFORMS: dict[str, Callable[[Array], Array]] = {"log1p": jnp.log1p, "sqrt": safe_sqrt}
_DIRECTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "target_prediction": lambda p, t: kl_divergence(t, p),
    "prediction_target": kl_divergence,
    "min": lambda p, t: jnp.minimum(kl_divergence(p, t), kl_divergence(t, p)),
    "max": lambda p, t: jnp.maximum(kl_divergence(p, t), kl_divergence(t, p)),
    "jeffreys": lambda p, t: kl_divergence(p, t) + kl_divergence(t, p),
    "js": js_divergence,
}


def _bounded(distance: Array, f: str, tau: float) -> Array:
    if isinstance(tau, int | float) and tau < 1:
        raise InputError(f"tau is {tau}; it must be at least 1.")
    return 1 - 1 / (tau + choose("transform f", f, _TRANSFORMS)(distance))


@accepts_numpy
def kld(
    prediction: Boxes,
    target: Boxes,
    *,
    direction: str = "target_prediction",
    f: str = "log1p",
    tau: float = 1.0,
) -> Float[Array, "*batch"]:
    """1 - 1 / (tau + f(D)), where D is D(target||prediction) by default (arXiv:2106.01883).

    `direction` may also be "prediction_target", "min", "max", "jeffreys" (their sum) or "js".
    `f` is "log1p" or "sqrt". A perfect box scores 1 - 1 / tau.
    """
    return _bounded(choose("KLD direction", direction, _DIRECTIONS)(prediction, target), f, tau)


@accepts_numpy
def gwd(
    prediction: Boxes, target: Boxes, *, f: str = "sqrt", tau: float = 2.0
) -> Float[Array, "*batch"]:
    """1 - 1 / (tau + f(d^2)), for the Wasserstein distance d (arXiv:2101.11952)."""
    return _bounded(wasserstein_squared(prediction, target), f, tau)


@accepts_numpy
def probiou(prediction: Boxes, target: Boxes) -> Float[Array, "*batch"]:
    """1 - ProbIoU: the Hellinger distance between the two Gaussians."""
    return safe_sqrt(-jnp.expm1(-bhattacharyya(prediction, target)))


@accepts_numpy
def kfiou(
    prediction: Boxes, target: Boxes, anchor: Boxes | None = None, *, form: str = "linear"
) -> Float[Array, "*batch"]:
    """Smooth L1 on the centre, plus 1 - KFIoU or, with form="exp", exp(1 - KFIoU) - 1."""
    x, y, *_ = unpack(prediction)
    xt, yt, wt, ht, _ = unpack(target)
    unit_x, unit_y = offset_units(anchor, wt * ht)
    gap = 1 - kalman_overlap(prediction, target)
    shape = choose("KFIoU form", form, {"linear": gap, "exp": jnp.expm1(gap)})
    return huber((x - xt) / unit_x) + huber((y - yt) / unit_y) + shape


@accepts_numpy
def square_angle(prediction: Boxes, target: Boxes) -> Float[Array, "*batch"]:
    """The angle term that Gaussian losses lack: Smooth L1 of sin(2 * angle error) / 2.

    It is blind to quarter turns, as a square is, and fades out as the target gets longer.
    """
    *_, theta = unpack(prediction)
    _, _, w, h, target_theta = unpack(target)
    squareness = jax.lax.stop_gradient(jnp.exp(-((jnp.log(w / h) / 0.4) ** 2)))
    return squareness * huber(jnp.sin(2 * (theta - target_theta)) / 2, beta=0.05)
