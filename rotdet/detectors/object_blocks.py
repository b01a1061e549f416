"""Work on every pair of an object and a cell, in bounded memory and with none spent on padding."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from rotdet.geometry.dispatch import by_platform

_CPU_BLOCK = 8  # Objects.
_ACCELERATOR_PAIRS = 3 << 20  # Of an object and a cell, in one block of at least 32 objects.


def fold_objects[T](
    visit: Callable[[Array, T], T], start: T, present: Bool[Array, " objects"], cells: int
) -> T:
    """`state = visit(rows, state)` for blocks of rows up to the last `present`. Some repeat."""
    count = len(present)
    used = jnp.max(present * jnp.arange(1, count + 1, dtype=jnp.int32), initial=0)

    def visit_all(block: int) -> T:
        block = min(block, count)

        def step(turn: Array, state: T) -> T:
            return visit(jnp.minimum(turn * block + jnp.arange(block), count - 1), state)

        return jax.lax.fori_loop(0, -(-used // block), step, start)

    return by_platform(visit_all, cpu=_CPU_BLOCK, accelerator=max(32, _ACCELERATOR_PAIRS // cells))
