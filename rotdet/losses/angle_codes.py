"""The le90 angle as a class (CSL, arXiv:2003.05597) or as bits (DCL, arXiv:2011.09670)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry
from rotdet.losses.classification import focal
from rotdet.losses.common import accepts_numpy, choose, floats, unpack
from rotdet.losses.divergences import Boxes


def _position(boxes: Boxes, bins: int) -> Array:
    """The le90 angle in bins, counted from -90 degrees."""
    return (geometry.to_le90(floats(boxes))[..., 4] / jnp.pi + 0.5) * bins


def csl_labels(
    boxes: Boxes, bins: int, *, window: str = "gaussian", radius: float = 1.0
) -> Float[Array, "*batch bins"]:
    """The circular smooth label of each box. `radius` is in bins."""
    apart = jnp.abs(jnp.arange(bins) - jnp.floor(_position(boxes, bins))[..., None] % bins)
    apart = jnp.minimum(apart, bins - apart)
    windows = {
        "gaussian": lambda: jnp.exp(-(apart**2) / (2 * radius**2)),
        "pulse": lambda: apart == 0,
        "rectangle": lambda: apart <= radius,
        "triangle": lambda: jnp.maximum(0, 1 - apart / (radius + 1)),
    }
    return jax.lax.stop_gradient(choose("CSL window", window, windows)().astype(apart.dtype))


def csl_angle(logits: Float[Array, "*batch bins"]) -> Float[Array, "*batch"]:
    """The centre of the best bin, in radians."""
    return ((jnp.argmax(logits, axis=-1) + 0.5) / logits.shape[-1] - 0.5) * jnp.pi


@accepts_numpy
def csl(
    logits: Float[Array, "*batch bins"],
    target: Boxes,
    *,
    window: str = "gaussian",
    radius: float = 1.0,
) -> Float[Array, "*batch"]:
    """The focal loss on circular smooth labels, summed over the bins.

    `window` is "gaussian", "pulse", "rectangle" or "triangle".
    """
    labels = csl_labels(target, logits.shape[-1], window=window, radius=radius)
    return focal(logits, labels).sum(axis=-1)


def _is_gray(code: str) -> bool:
    return choose("DCL code", code, {"binary": False, "gray": True})


def dcl_labels(boxes: Boxes, bits: int, *, code: str = "binary") -> Float[Array, "*batch bits"]:
    """The bits of each box's angle bin, the highest first."""
    index = jnp.round(_position(boxes, 2**bits)).astype(jnp.int32) % 2**bits
    if _is_gray(code):
        index ^= index >> 1
    return ((index[..., None] >> jnp.arange(bits)[::-1]) & 1).astype(jnp.float32)


def dcl_angle(
    logits: Float[Array, "*batch bits"], *, code: str = "binary"
) -> Float[Array, "*batch"]:
    """The angle that the logits' signs spell, in radians."""
    index = digit = jnp.zeros(logits.shape[:-1], jnp.int32)
    for bit in jnp.unstack(logits > 0, axis=-1):
        digit = digit ^ bit if _is_gray(code) else bit
        index = 2 * index + digit
    return (index.astype(floats(logits).dtype) / 2 ** logits.shape[-1] - 0.5) * jnp.pi


@accepts_numpy
def dcl(
    logits: Float[Array, "*batch bits"],
    target: Boxes,
    *,
    code: str = "binary",
    angle_aware: bool = False,
) -> Float[Array, "*batch"]:
    """The focal loss summed over the bits of a "binary" or "gray" code.

    `angle_aware` weights it by |sin| of the decoded angle's error, doubled for targets with an
    aspect ratio up to 1.5, as the authors do on DOTA.
    """
    loss = focal(logits, dcl_labels(target, logits.shape[-1], code=code), alpha=None).sum(axis=-1)
    if not angle_aware:
        return loss
    _, _, w, h, theta = unpack(geometry.to_le90(floats(target)))
    error = jnp.where(w / h > 1.5, 1, 2) * (theta - dcl_angle(logits, code=code))
    return loss * jax.lax.stop_gradient(jnp.abs(jnp.sin(error)))
