"""Losses on the five numbers of a box, taken as written: they depend on the angle convention."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.losses.common import BETA, accepts_numpy, huber, offset_units, unpack
from rotdet.losses.divergences import Boxes


def centre_and_sides(prediction: Boxes, target: Boxes, anchor: Boxes | None, beta: float) -> Array:
    """Smooth L1 on the four deltas other than the angle."""
    x, y, w, h, _ = unpack(prediction)
    xt, yt, wt, ht, _ = unpack(target)
    unit_x, unit_y = offset_units(anchor, wt * ht)
    errors = [(x - xt) / unit_x, (y - yt) / unit_y, jnp.log(w / wt), jnp.log(h / ht)]
    return sum((huber(error, beta) for error in errors[1:]), huber(errors[0], beta))


@accepts_numpy
def smooth_l1(
    prediction: Boxes, target: Boxes, anchor: Boxes | None = None, *, beta: float = BETA
) -> Float[Array, "*batch"]:
    """Smooth L1 summed over the five deltas. The angle is not wrapped, so it jumps at a boundary.

    Offsets are in units of the anchor's sides or, without one, of sqrt(target area).
    """
    turn = unpack(prediction)[4] - unpack(target)[4]
    return centre_and_sides(prediction, target, anchor, beta) + huber(turn, beta)


@accepts_numpy
def modulated(
    prediction: Boxes, target: Boxes, anchor: Boxes | None = None, *, beta: float = BETA
) -> Float[Array, "*batch"]:
    """RSDet's 5-parameter loss on oc boxes (arXiv:1911.08299).

    The smaller of Smooth L1 against the target and against its twin with the sides exchanged.
    """
    xt, yt, wt, ht, target_theta = unpack(target)
    twin = jnp.stack([xt, yt, ht, wt, target_theta], axis=-1)
    turn = jnp.pi / 2 - jnp.abs(unpack(prediction)[4] - target_theta)
    exchanged = centre_and_sides(prediction, twin, anchor, beta) + huber(turn, beta)
    return jnp.minimum(smooth_l1(prediction, target, anchor, beta=beta), exchanged)
