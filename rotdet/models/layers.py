"""Convolutions, in the forms that XLA runs fastest."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

AXIS = "devices"  # The pmap axis over which batch statistics and losses are shared.


def _convolve(x: Array, kernel: Array, stride: int) -> Array:
    if kernel.shape[:2] == (1, 1):
        # A matrix product takes half the time of the same convolution on a CPU.
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    padding = [(size // 2, size // 2) for size in kernel.shape[:2]]
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def _kernel_gradient_by_product(x: Array, cotangent: Array) -> Array:
    """A 3x3 kernel's gradient as one product: x shifted along rows, the cotangent along columns."""
    _, height, width, inputs = x.shape
    x = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    cotangent = jnp.pad(cotangent, [(0, 0), (1, 1), (0, 0), (0, 0)])
    left = jnp.concatenate([x[:, :, j : j + width] for j in range(3)], axis=-1)
    right = jnp.concatenate([cotangent[:, i : i + height] for i in (2, 1, 0)], axis=-1)
    product = jnp.tensordot(left, right, axes=((0, 1, 2), (0, 1, 2)))
    return product.reshape(3, inputs, 3, -1).transpose(2, 0, 1, 3)


@jax.custom_vjp
def convolve_3x3(x: Array, kernel: Array) -> Array:
    """A stride-1 convolution. XLA's own kernel gradient is two to three times slower on a CPU."""
    return _convolve(x, kernel, 1)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, _ = saved
    _, pullback = jax.vjp(functools.partial(_convolve, stride=1), *saved)
    by_kernel = lax.platform_dependent(
        cpu=lambda: _kernel_gradient_by_product(x, cotangent),
        default=lambda: pullback(cotangent)[1],
    )
    return pullback(cotangent)[0], by_kernel


convolve_3x3.defvjp(lambda x, kernel: (_convolve(x, kernel, 1), (x, kernel)), _backward)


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
        plain = (window, self.stride) == ((3, 3), 1)
        y = convolve_3x3(x, kernel) if plain else _convolve(x, kernel, self.stride)
        if self.use_bias:
            y += self.param("bias", self.bias_init, (self.features,)).astype(x.dtype)
        return y


class ConvNorm(nn.Module):
    """A convolution and a batch norm whose live statistics span all devices."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, live: bool) -> Array:
        init = nn.initializers.he_uniform()
        x = Conv(self.features, self.size, self.stride, False, init, name="conv")(x)
        norm = nn.BatchNorm(momentum=0.9, dtype=x.dtype, axis_name=AXIS, name="norm")
        return norm(x, use_running_average=not live)
