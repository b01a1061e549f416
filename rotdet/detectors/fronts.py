"""Which of a box's four sides is its front. The box's own angle then gives the heading.

A head says so with a code of four numbers: a vector at the heading, and one at twice the heading.
Neither jumps as an object turns, and both serve however its box is written. The second finds the
axis even where front and back look alike.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.geometry.fronts import quarter_turned

CODE_SIZE = 4

Codes = Float[Array, "*batch 4"]


def turned(codes: Codes, angles: Float[Array, "*batch"]) -> Codes:
    """The codes of objects that are turned clockwise by `angles`."""
    x, y, axis_x, axis_y = jnp.unstack(codes, axis=-1)
    cos, sin, cos2, sin2 = (wave(n * angles) for n in (1, 2) for wave in (jnp.cos, jnp.sin))
    parts = [x * cos - y * sin, x * sin + y * cos]
    parts += [axis_x * cos2 - axis_y * sin2, axis_x * sin2 + axis_y * cos2]
    return jnp.stack(parts, axis=-1)


def _side_logits(codes: Codes, boxes: Array) -> Float[Array, "*batch 4"]:
    """For each side, clockwise from the first edge."""
    ahead, right, axis, _ = jnp.unstack(turned(codes, math.pi / 2 - boxes[..., 4]), axis=-1)
    return jnp.stack([axis + ahead, right - axis, axis - ahead, -right - axis], axis=-1)


def front_first(codes: Codes, boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 5"]:
    """The same rectangles, with the likeliest side as their first edge."""
    return quarter_turned(boxes, _side_logits(codes, boxes).argmax(axis=-1))


def front_loss(codes: Codes, targets: Float[Array, "*batch 5"]) -> Float[Array, "*batch"]:
    """The cross-entropy of the choice among the sides of `targets`, whose first edge is right."""
    return -jax.nn.log_softmax(_side_logits(codes, targets))[..., 0]
