"""Runs a kernel compiled when it is called from plain Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rotdet.arrays import Array, namespace


@functools.cache
def _jitted(kernel: Callable[..., Array]) -> Callable[..., Array]:
    import jax

    return jax.jit(kernel)


def _padded(array: Array) -> np.ndarray:
    """Zero rows up to a power of two, so that inputs of many lengths share a compilation."""
    length = max(64, 1 << (len(array) - 1).bit_length())
    return np.pad(np.asarray(array), [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def run_compiled(
    kernel: Callable[..., Array], rows: Sequence[Array], shape: Sequence[int], *scalars: Any
) -> Array:
    """`kernel(*rows, *scalars)`, whose result has `shape` and is not changed by zero rows."""
    import jax

    if any(isinstance(value, jax.core.Tracer) for value in (*rows, *scalars)):
        return kernel(*map(jax.numpy.asarray, rows), *scalars)
    wide = any(array.dtype == np.float64 for array in rows)
    with jax.ensure_compile_time_eval(), jax.enable_x64(wide):
        result = np.asarray(_jitted(kernel)(*map(_padded, rows), *scalars))
    result = result[tuple(map(slice, shape))]
    return result.copy() if namespace(*rows) is np else jax.device_put(result)
