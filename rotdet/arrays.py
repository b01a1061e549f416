"""Lets one function serve NumPy (float64, on the host) and JAX (jit, vmap, grad) alike."""

from typing import Any

import numpy as np

# A NumPy array, a JAX array or a tracer. Naming jax.Array here would import JAX.
type Array = Any


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any argument is a JAX array, otherwise `numpy`."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic) and hasattr(array, "__array_namespace__"):
            return array.__array_namespace__()
    return np


def as_floats(*arrays: Any) -> tuple[Any, ...]:
    """The arguments' namespace, then each as an array of float32 or better."""
    xp = namespace(*arrays)
    converted = [xp.asarray(array) for array in arrays]
    return xp, *(a.astype(xp.promote_types(a.dtype, xp.float32), copy=False) for a in converted)


def columns(array: Array, count: int) -> tuple[Array, ...]:
    """The entries of the last axis, which must number `count`."""
    if array.shape[-1:] != (count,):
        raise ValueError(f"Expected an array of shape (..., {count}), got {array.shape}.")
    return tuple(array[..., index] for index in range(count))


def stop_gradient(array: Array) -> Array:
    """`jax.lax.stop_gradient`, leaving NumPy arrays alone."""
    if namespace(array) is np:
        return array
    import jax

    return jax.lax.stop_gradient(array)


def computed_once(array: Array) -> Array:
    """The same finite values, which XLA will now store rather than compute again for each use.

    On a CPU it drops optimisation barriers and repeats sines, but it never repeats a division.
    """
    return array if namespace(array) is np else array / stop_gradient(1 + 0 * array)
