"""Convolutions, in the forms that XLA runs fastest."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from rotdet.arrays import computed_once
from rotdet.models import depthwise, winograd
from rotdet.models.precision import precision_for

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
AXIS = "devices"  # The pmap axis over which batch statistics and losses are shared.

_plain = contextvars.ContextVar("plain", default=False)


@contextlib.contextmanager
def plain_convolutions() -> Iterator[None]:
    """What is traced in here keeps its convolutions whole, for other runtimes to optimise."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def standardised(images: Array, dtype: str, mean: tuple[float, ...] = IMAGENET_MEAN) -> Array:
    """RGB bytes as ImageNet's weights expect them."""
    return ((images - jnp.asarray(mean)) / jnp.asarray(IMAGENET_STD)).astype(dtype)


def _convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    precision = precision_for(x)
    if kernel.shape[:2] == (1, 1) and not _plain.get():
        # A matrix product takes half the time of the same convolution on a CPU.
        return jnp.matmul(x[:, ::stride, ::stride], kernel[0, 0], precision=precision)
    padding = [(size // 2, size // 2) for size in kernel.shape[:2]]
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, precision=precision
    )


@jax.custom_jvp
@functools.partial(jax.jit, inline=True)  # Layers of one shape are then traced once.
def convolve_3x3(x: Array, kernel: Array) -> Array:
    """At stride 1 and in float32. On a CPU, it uses Winograd's method where that is faster."""
    # With few channels or tiles, the transforms cost more than they save.
    if min(kernel.shape[2:]) < 48 or winograd.count_tiles(x.shape) < 24:
        return _convolve(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=winograd.convolve, default=_convolve)


@functools.partial(jax.jit, inline=True)
def _change(given: tuple[Array, Array], moves: tuple[Array, Array]) -> Array:
    def direct() -> Array:
        return jax.jvp(_convolve, given, moves)[1]

    def by_winograd() -> Array:
        # Reverse mode transposes this again, and so runs `winograd.gradients` as it is written.
        gradients = functools.partial(winograd.gradients, *given)
        return jax.linear_transpose(gradients, jax.eval_shape(_convolve, *given))(moves)[0]

    if winograd.count_tiles(given[0].shape) < 8:
        return direct()
    return lax.platform_dependent(cpu=by_winograd, default=direct)


@convolve_3x3.defjvp
def _derivative(given: tuple[Array, Array], moves: tuple[Array, Array]) -> tuple[Array, Array]:
    # Or XLA would compute the layer's input again for every tile that reads it.
    given = computed_once(given[0]), given[1]
    return convolve_3x3(*given), _change(given, moves)


@jax.custom_jvp
def _gradient_computed_once(y: Array) -> Array:
    """A CPU transposes a matrix product's gradient, which is slow if it computes it meanwhile."""
    return y


_gradient_computed_once.defjvps(lambda move, y, _: move / lax.stop_gradient(1 + 0 * y))


class Conv(nn.Module):
    """A convolution padded as PyTorch pads it, computed in its input's precision."""

    features: int
    size: int | tuple[int, int] = 3
    stride: int = 1
    use_bias: bool = True
    kernel_init: Any = nn.initializers.xavier_uniform()
    bias_init: Any = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Array) -> Array:
        window = (self.size, self.size) if isinstance(self.size, int) else self.size
        shape = (*window, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape).astype(x.dtype)
        fast = (window, self.stride, x.dtype) == ((3, 3), 1, "float32") and not _plain.get()
        y = convolve_3x3(x, kernel) if fast else _convolve(x, kernel, self.stride)
        if window == (1, 1) and x.dtype == "float32" and not _plain.get():
            y = _gradient_computed_once(y)
        if self.use_bias:
            y += self.param("bias", self.bias_init, (self.features,)).astype(x.dtype)
        return y


class Depthwise(nn.Module):
    """One filter for each channel, padded as `Conv` is."""

    size: int
    stride: int = 1
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = self.size, self.size, 1, x.shape[-1]
        kernel = self.param("kernel", nn.initializers.he_uniform(), shape).astype(x.dtype)
        y = (depthwise.whole if _plain.get() else depthwise.convolve)(x, kernel, self.stride)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, shape[-1:]).astype(x.dtype)
        return y


def activated(x: Array, name: str) -> Array:
    """A norm and a ReLU. The norm is per pixel, so a crop and a whole image are treated alike."""
    return nn.relu(nn.LayerNorm(dtype=x.dtype, name=name)(x))


def _shared_axis() -> str | None:
    """AXIS inside a pmap that names it, and None anywhere else."""
    try:
        lax.axis_size(AXIS)
    except NameError:
        return None
    return AXIS


def batch_norm(x: Array, live: bool, name: str) -> Array:
    """Under pmap, its live statistics span the devices of AXIS."""
    norm = nn.BatchNorm(momentum=0.9, dtype=x.dtype, axis_name=_shared_axis(), name=name)
    return norm(x, use_running_average=not live)


def whitened(x: Array, live: bool, name: str) -> Array:
    """A batch norm that learns nothing, for pretrained channels of very unlike scales."""
    options: dict[str, Any] = {"use_bias": False, "use_scale": False, "axis_name": _shared_axis()}
    return nn.BatchNorm(not live, momentum=0.97, dtype=x.dtype, name=name, **options)(x)


class ConvNorm(nn.Module):
    """A convolution and a batch norm."""

    features: int | None  # None for a depthwise convolution.
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, live: bool) -> Array:
        if self.features is None:
            x = Depthwise(self.size, self.stride, False, name="conv")(x)
        else:
            init = nn.initializers.he_uniform()
            x = Conv(self.features, self.size, self.stride, False, init, name="conv")(x)
        return batch_norm(x, live, "norm")
