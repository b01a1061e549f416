"""Convolutions that filter each channel by itself.

On a CPU, XLA's own are several hundred times slower than a sum of shifted arrays.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from rotdet.models.precision import precision_for


def whole(x: Array, kernel: Array, stride: int) -> Array:
    """(batch, rows, columns, channels) with (size, size, 1, channels), padded with zeros."""
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
        precision=precision_for(x),
    )


def _shifted_sum(padded: Array, kernel: Array, stride: int) -> Array:
    size, (count, rows, columns, channels) = len(kernel), padded.shape

    def term(i: int, j: int) -> Array:
        end = count, rows - size + 1 + i, columns - size + 1 + j, channels
        return lax.slice(padded, (0, i, j, 0), end, (1, stride, stride, 1)) * kernel[i, j, 0]

    terms = itertools.starmap(term, itertools.product(range(size), repeat=2))
    return functools.reduce(jnp.add, terms)


def _by_shifts(x: Array, kernel: Array, stride: int) -> Array:
    margin = (len(kernel) // 2,) * 2
    return _shifted_sum(jnp.pad(x, ((0, 0), margin, margin, (0, 0))), kernel, stride)


def _spread(cotangent: Array, kernel: Array, stride: int, shape: tuple[int, ...]) -> Array:
    """The gradient for the input. Autodiff would pad each shifted term by itself."""
    half = len(kernel) // 2
    margins = [(half, half + (length - 1) % stride, stride - 1) for length in shape[1:3]]
    padded = lax.pad(cotangent, jnp.zeros((), cotangent.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    return _shifted_sum(padded, kernel[::-1, ::-1], 1)


@functools.partial(jax.jit, static_argnums=2, inline=True)  # Layers of one shape are traced once.
def _forward(x: Array, kernel: Array, stride: int) -> Array:
    forms = {"cpu": _by_shifts, "default": whole}
    return lax.platform_dependent(
        x, kernel, **{name: functools.partial(f, stride=stride) for name, f in forms.items()}
    )


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _change(move: Array, kernel: Array, stride: int) -> Array:
    def by_shifts() -> Array:
        # Reverse mode transposes this again, and so runs `_spread` as it is written.
        spread = functools.partial(_spread, kernel=kernel, stride=stride, shape=move.shape)
        result = jax.eval_shape(functools.partial(whole, stride=stride), move, kernel)
        return jax.linear_transpose(spread, result)(move)[0]

    return lax.platform_dependent(cpu=by_shifts, default=lambda: whole(move, kernel, stride))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """`whole`, in the form that suits the device."""
    return _forward(x, kernel, stride)


@functools.partial(convolve.defjvp, symbolic_zeros=True)
def _derivative(
    stride: int, given: tuple[Array, Array], moves: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, kernel), changes = given, []
    if not isinstance(moves[0], SymbolicZero):
        changes.append(_change(moves[0], kernel, stride))
    if not isinstance(moves[1], SymbolicZero):  # The dearer part, which a frozen filter skips.
        changes.append(_forward(x, moves[1], stride))
    return convolve(x, kernel, stride), functools.reduce(jnp.add, changes)
