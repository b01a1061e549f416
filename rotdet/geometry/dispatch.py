"""Runs kernels quickly when they are called from plain Python, whatever the inputs' lengths."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rotdet.arrays import Array, namespace


def is_traced(*values: Any) -> bool:
    if namespace(*values) is np:
        return False
    import jax

    return any(isinstance(value, jax.core.Tracer) for value in values)


def on_host[**P](function: Callable[P, Array]) -> Callable[P, Array]:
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


def by_platform(compute: Callable[[int], Any], *, cpu: int, accelerator: int) -> Any:
    """`compute(block)`, with the block size of the platform that it is compiled for.

    A CPU wants blocks that stay in its cache. An accelerator pays for each turn of a loop.
    """
    import jax

    return jax.lax.platform_dependent(
        cpu=lambda: compute(cpu), default=lambda: compute(accelerator)
    )


def float64_device() -> Any:
    """The CPU or, where JAX_PLATFORMS leaves it out, a GPU. None if there is only a TPU."""
    import jax

    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None if jax.default_backend() == "tpu" else jax.local_devices()[0]


def call_in_float64(device: Any, function: Callable[..., Array], *arguments: Any) -> Array:
    """Runs JAX code on NumPy arrays at once, even inside jit, and keeps their precision."""
    import jax

    with jax.ensure_compile_time_eval(), jax.enable_x64(), jax.default_device(device):
        return function(*arguments)


@functools.cache
def _jit(kernel: Callable[..., Array]) -> Callable[..., Array]:
    import jax

    return jax.jit(kernel)


def run_on_host(kernel: Callable[..., Array], *arrays: np.ndarray) -> Array:
    """`kernel(*arrays)` in their own precision: compiled if it can be, and otherwise by NumPy."""
    device = float64_device()
    return kernel(*arrays) if device is None else call_in_float64(device, _jit(kernel), *arrays)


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
    with jax.ensure_compile_time_eval():
        result = np.asarray(_jit(kernel)(*longer, *scalars))
    return jax.device_put(result[tuple(map(slice, shape))])
