"""Pieces that several losses share."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rotdet.arrays import as_floats, columns, namespace
from rotdet.errors import InputError, unknown
from rotdet.geometry.dispatch import call_in_float64, float64_device

MIN_SIDE = 1e-3  # Shorter sides count as this long, so values and gradients stay finite.
BETA = 1 / 9


def accepts_numpy[**P](loss: Callable[P, Array]) -> Callable[P, Array]:
    """Given no JAX array, the loss returns a NumPy array, and float64 stays float64."""

    @functools.wraps(loss)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> Any:
        if namespace(*jax.tree.leaves((arguments, options))) is not np:
            return loss(*arguments, **options)
        if (device := float64_device()) is None:
            raise InputError("A TPU has no float64. Pass JAX arrays, or add cpu to JAX_PLATFORMS.")
        arrays = (None if array is None else as_floats(array)[1] for array in arguments)
        result = call_in_float64(device, functools.partial(loss, **options), *arrays)
        return np.array(result)[()]

    return wrapped


def floats(values: ArrayLike) -> Array:
    """A JAX array of float32 or better."""
    return as_floats(jnp.asarray(values))[1]


def unpack(boxes: ArrayLike) -> tuple[Array, ...]:
    """cx, cy, w, h and theta, with the sides floored."""
    cx, cy, w, h, theta = columns(floats(boxes), 5)
    return cx, cy, jnp.maximum(w, MIN_SIDE), jnp.maximum(h, MIN_SIDE), theta


def offset_units(anchor: ArrayLike | None, target_area: Array) -> tuple[Array, Array]:
    """The lengths that x and y offsets are divided by: an anchor's sides, or the target's size."""
    if anchor is not None:
        _, _, w, h, _ = unpack(anchor)
        return w, h
    size = jnp.sqrt(jnp.maximum(target_area, MIN_SIDE**2))
    return size, size


def huber(error: Array, beta: float = BETA) -> Array:
    """Smooth L1 of each element; plain L1 when `beta` is 0."""
    size = jnp.abs(error)
    if beta == 0:
        return size
    return jnp.where(size < beta, error**2 / (2 * beta), size - beta / 2)


def safe_sqrt(value: Array) -> Array:
    """A square root with a finite gradient at 0."""
    positive = value > 1e-12
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, value, 1)), 0 * value)


def choose[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    if name not in options:
        raise unknown(kind, name, options)
    return options[name]
