"""Runs kernels quickly when they are called from plain Python, whatever the inputs' lengths."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from rotdet.arrays import Array, namespace

P = ParamSpec("P")


def is_traced(*values: Any) -> bool:
    if namespace(*values) is np:
        return False
    import jax

    return any(isinstance(value, jax.core.Tracer) for value in values)


def on_host(function: Callable[P, Array]) -> Callable[P, Array]:
    """Outside jit, computes on a CPU's JAX arrays as NumPy's: JAX would compile for each length."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> Array:
        values = *arguments, *options.values()
        if namespace(*values) is np or is_traced(*values):
            return function(*arguments, **options)
        import jax

        if jax.default_backend() != "cpu":
            return function(*arguments, **options)
        arguments, options = jax.device_get((arguments, options))
        with np.errstate(all="ignore"):
            return jax.device_put(function(*arguments, **options))

    return wrapped


@functools.cache
def jitted(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """`kernel`, compiled, in the precision of its first argument."""
    import jax

    compiled = jax.jit(kernel)

    def call(*arguments: Any) -> Array:
        with jax.ensure_compile_time_eval(), jax.enable_x64(arguments[0].dtype == np.float64):
            return compiled(*arguments)

    return call


def padded(array: Array, length: int) -> np.ndarray:
    result = np.zeros((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


def run_compiled(
    kernel: Callable[..., Array], rows: Sequence[Array], shape: Sequence[int], *scalars: Any
) -> Array:
    """`kernel(*rows, *scalars)`, whose result has `shape` and is not changed by zero rows.

    Outside jit, rows are padded to a power of two, so that many lengths share a compilation.
    """
    import jax

    if is_traced(*rows, *scalars):
        return kernel(*map(jax.numpy.asarray, rows), *scalars)
    longer = (padded(array, max(64, 1 << (len(array) - 1).bit_length())) for array in rows)
    result = np.asarray(jitted(kernel)(*longer, *scalars))[tuple(map(slice, shape))]
    return result.copy() if namespace(*rows) is np else jax.device_put(result)
