"""The ways in which a head's numbers and an anchor make a box."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.losses.common import MIN_SIDE, unpack

_MAX_LOG_RATIO = 4.135  # ln(1000 / 16)


class BoxCode(NamedTuple):
    outputs: tuple[str, ...]  # What each number stands for.
    decode: Callable[[Array, Array], Array]  # (outputs, anchors) -> boxes


def decode_deltas(deltas: Float[Array, "*batch 5"], anchors: Float[Array, "*batch 5"]) -> Array:
    tx, ty, tw, th, turn = jnp.unstack(deltas.astype(anchors.dtype), axis=-1)
    xa, ya, wa, ha, theta_a = unpack(anchors)
    tw, th = (jnp.clip(ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO) for ratio in (tw, th))
    boxes = [xa + wa * tx, ya + ha * ty, wa * jnp.exp(tw), ha * jnp.exp(th), theta_a + turn]
    return jnp.stack(boxes, axis=-1)


def moved(x: Array, y: Array, along: Array, across: Array, theta: Array) -> list[Array]:
    """The x and y of a point after a step in axes that are turned by `theta`."""
    cos, sin = jnp.cos(theta), jnp.sin(theta)
    return [x + along * cos - across * sin, y + along * sin + across * cos]


def decode_turned_deltas(
    deltas: Float[Array, "*batch 5"], anchors: Float[Array, "*batch 5"]
) -> Array:
    """`decode_deltas`, with the offsets along and across the anchor rather than the image."""
    xa, ya, wa, ha, theta_a = unpack(anchors)
    centre = moved(xa, ya, wa * deltas[..., 0], ha * deltas[..., 1], theta_a)
    return jnp.concatenate([jnp.stack(centre, -1), decode_deltas(deltas, anchors)[..., 2:]], -1)


def decode_distances(
    outputs: Float[Array, "*batch 5"], anchors: Float[Array, "*batch 5"], logarithms: bool
) -> Array:
    """From the anchor's centre to the box's four sides, in the anchor's sides; and a turn."""
    distances = outputs[..., :4].astype(anchors.dtype)
    if logarithms:
        distances = jnp.exp(jnp.minimum(distances, 4 * _MAX_LOG_RATIO))
    left, top, right, bottom = jnp.unstack(distances, axis=-1)
    xa, ya, wa, ha, theta_a = unpack(anchors)
    theta = theta_a + outputs[..., 4]
    centre = moved(xa, ya, wa * (right - left) / 2, ha * (bottom - top) / 2, theta)
    sides = [jnp.maximum(side, MIN_SIDE) for side in (wa * (left + right), ha * (top + bottom))]
    return jnp.stack([*centre, *sides, theta], axis=-1)


def _direction(x: Array, y: Array) -> Array:
    """atan2, with a gradient that stays bounded near the origin."""
    x0, y0 = jax.lax.stop_gradient((x, y))
    return jnp.arctan2(y0, x0) + (x0 * (y - y0) - y0 * (x - x0)) / (x0**2 + y0**2 + 0.01)


def decode_vectors(outputs: Float[Array, "*batch 7"], anchors: Float[Array, "*batch 5"]) -> Array:
    """Centre, log size, ln(w/h) * (cos 2 theta, sin 2 theta), and a vector at 4 theta.

    An angle must jump somewhere as a box turns, and a network blurs that jump into a wrong box.
    These numbers never jump. The first vector, squared, also points at 4 theta, and their sum
    gives the angle: long boxes rely on the first and squares on the second.
    """
    tx, ty, size, long_x, long_y, square_x, square_y = jnp.unstack(outputs, axis=-1)
    _, _, wa, ha, _ = unpack(anchors)
    own = jnp.log(wa / ha)
    long_x += own
    turn = _direction(long_x**2 - long_y**2 + square_x, 2 * long_x * long_y + square_y) / 4
    stretch = (long_x * jnp.cos(2 * turn) + long_y * jnp.sin(2 * turn) - own) / 2
    return decode_deltas(jnp.stack([tx, ty, size + stretch, size - stretch, turn], -1), anchors)


DELTAS = BoxCode(("cx", "cy", "ln w", "ln h", "theta"), decode_deltas)
_SIDES = ("left", "top", "right", "bottom", "theta")
BOX_CODES = {
    "deltas": DELTAS,
    "turned_deltas": BoxCode(DELTAS.outputs, decode_turned_deltas),
    "distances": BoxCode(_SIDES, functools.partial(decode_distances, logarithms=False)),
    "log_distances": BoxCode(_SIDES, functools.partial(decode_distances, logarithms=True)),
    "vectors": BoxCode(
        ("cx", "cy", "ln size", *["elongation"] * 2, *["square's angle"] * 2), decode_vectors
    ),
}
