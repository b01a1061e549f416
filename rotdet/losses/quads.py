"""Losses on the four corners of a quadrilateral."""

import itertools
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry
from rotdet.losses.common import BETA, accepts_numpy, floats, huber, offset_units
from rotdet.losses.divergences import Boxes

type Quads = Float[Array, "*#batch 4 2"]


def from_leftmost(quads: Quads) -> Quads:
    """The corners clockwise from the leftmost one, or the upper of two such."""
    quads = geometry.order_corners(floats(quads))
    x, y = quads[..., 0], quads[..., 1]
    first = jnp.argmin(jnp.where(x == x.min(-1, keepdims=True), y, jnp.inf), axis=-1)
    order = (first[..., None] + jnp.arange(4)) % 4
    return jnp.take_along_axis(quads, order[..., None], axis=-2)


def _cheapest(
    prediction: Quads,
    target: Quads,
    units: tuple[Array | float, Array | float],
    orders: Iterable[Sequence[int]],
    beta: float,
) -> Array:
    """The least Smooth L1 sum over the given ways to pair predicted with target corners."""
    prediction, target = floats(prediction), floats(target)

    def cost(i: int, j: int) -> Array:
        error = prediction[..., i, :] - target[..., j, :]
        return huber(error[..., 0] / units[0], beta) + huber(error[..., 1] / units[1], beta)

    costs = {pair: cost(*pair) for pair in itertools.product(range(4), repeat=2)}
    totals = [sum(costs[i, j] for j, i in enumerate(order)) for order in orders]
    return jnp.stack(totals).min(axis=0)


def _units(anchor: Boxes | None, target: Quads) -> tuple[Array, Array]:
    return offset_units(anchor, jnp.abs(geometry.signed_area(floats(target))))


@accepts_numpy
def smooth_l1_quad(
    prediction: Quads, target: Quads, anchor: Boxes | None = None, *, beta: float = BETA
) -> Float[Array, "*batch"]:
    """Smooth L1 on eight coordinates, corner by corner as written.

    Offsets are in units of the anchor's sides or, without one, of sqrt(target area).
    """
    return _cheapest(prediction, target, _units(anchor, target), [(0, 1, 2, 3)], beta)


@accepts_numpy
def modulated_quad(
    prediction: Quads, target: Quads, anchor: Boxes | None = None, *, beta: float = BETA
) -> Float[Array, "*batch"]:
    """RSDet's 8-parameter loss: the corners as written, or moved one place either way."""
    orders = [(3, 0, 1, 2), (0, 1, 2, 3), (1, 2, 3, 0)]
    return _cheapest(prediction, target, _units(anchor, target), orders, beta)


@accepts_numpy
def ril(prediction: Quads, target: Quads, *, beta: float = BETA) -> Float[Array, "*batch"]:
    """The representation invariance loss: the cheapest matching of corners, in pixels."""
    return _cheapest(prediction, target, (1.0, 1.0), itertools.permutations(range(4)), beta)
