"""Prediction heads."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.models.layers import Conv

_PRIOR = 0.01  # The score of every anchor before training.


class Towers(NamedTuple):
    """The hidden layers of a head."""

    depth: int = 4
    normalised: bool = False


class Tower(nn.Module):
    """3x3 convolutions shared by all levels, ending in `size` numbers for each anchor."""

    layers: Towers
    anchors: int
    size: int
    bias: float = 0.0

    @nn.compact
    def __call__(self, maps: list[Array]) -> Float[Array, "batch anchors size"]:
        width = maps[0].shape[-1]
        # The papers' 0.01 at their width of 256; narrower towers would fade the signal with it.
        hidden_init = nn.initializers.normal(0.01 * 256 / width)
        for index in range(self.layers.depth):
            hidden = Conv(width, kernel_init=hidden_init, name=f"hidden{index}")
            maps = [hidden(x) for x in maps]
            if self.layers.normalised:
                # Per pixel, so that a crop, a tile and a whole image are treated alike.
                norm = nn.LayerNorm(dtype=maps[0].dtype, name=f"norm{index}")
                maps = [norm(x) for x in maps]
            maps = [nn.relu(x) for x in maps]
        output = Conv(
            self.anchors * self.size,
            kernel_init=nn.initializers.normal(0.01),
            bias_init=nn.initializers.constant(self.bias),
            name="output",
        )
        flat = [output(x).reshape(x.shape[0], -1, self.size) for x in maps]
        return jnp.concatenate(flat, axis=1).astype(jnp.float32)


class DenseHead(nn.Module):
    """Class logits and box outputs, ordered by level, row, column and anchor."""

    towers: Towers
    anchors: int
    classes: int
    box_size: int

    @nn.compact
    def __call__(
        self, maps: list[Array]
    ) -> tuple[Float[Array, "batch anchors classes"], Float[Array, "batch anchors size"]]:
        bias = math.log(_PRIOR / (1 - _PRIOR))
        shape = self.towers, self.anchors
        logits = Tower(*shape, self.classes, bias, name="classes")(maps)
        return logits, Tower(*shape, self.box_size, name="boxes")(maps)


class RoiHead(nn.Module):
    """Class logits and box outputs of each region, by two dense layers four times its width."""

    classes: int
    box_size: int

    @nn.compact
    def __call__(
        self, pooled: Float[Array, "batch rois size size channels"]
    ) -> tuple[Float[Array, "batch rois classes"], Float[Array, "batch rois size"]]:
        x = pooled.reshape(*pooled.shape[:2], 1, -1)  # Dense layers, as 1x1 convolutions.
        for index in range(2):
            x = nn.relu(Conv(4 * pooled.shape[-1], 1, name=f"hidden{index}")(x))
        init = nn.initializers.normal(0.01)
        y = Conv(self.classes + self.box_size, 1, kernel_init=init, name="output")(x)
        y = y[:, :, 0].astype(jnp.float32)
        return y[..., : self.classes], y[..., self.classes :]
