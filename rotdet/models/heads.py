"""Prediction heads."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.models.layers import Conv

_FIRST_LOGIT = math.log(0.01 / 0.99)  # Before training, every anchor scores 0.01.


class Towers(NamedTuple):
    """The hidden layers of a head."""

    depth: int = 4
    normalised: bool = False


def _hidden(maps: list[Array], layers: Towers, init: nn.initializers.Initializer) -> list[Array]:
    for index in range(layers.depth):
        hidden = Conv(maps[0].shape[-1], kernel_init=init, name=f"hidden{index}")
        maps = [hidden(x) for x in maps]
        if layers.normalised:
            # Per pixel, so that a crop, a tile and a whole image are treated alike.
            norm = nn.LayerNorm(dtype=maps[0].dtype, name=f"norm{index}")
            maps = [norm(x) for x in maps]
        maps = [nn.relu(x) for x in maps]
    return maps


class Tower(nn.Module):
    """3x3 convolutions shared by all levels, ending in `size` numbers for each anchor."""

    layers: Towers
    anchors: int
    size: int
    bias: float = 0.0

    @nn.compact
    def __call__(self, maps: list[Array]) -> Float[Array, "batch anchors size"]:
        # The papers' 0.01 at their width of 256; narrower towers would fade the signal with it.
        maps = _hidden(maps, self.layers, nn.initializers.normal(0.01 * 256 / maps[0].shape[-1]))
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
        shape = self.towers, self.anchors
        logits = Tower(*shape, self.classes, _FIRST_LOGIT, name="classes")(maps)
        return logits, Tower(*shape, self.box_size, name="boxes")(maps)


class Readout(nn.Module):
    """Further outputs of a head, in a layer of their own that fine-tuning can add or leave out."""

    size: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch n 1 channels"]) -> Float[Array, "batch n size"]:
        y = Conv(self.size, 1, kernel_init=nn.initializers.zeros, name="output")(x)
        return y[:, :, 0].astype(jnp.float32)


class SharedHead(nn.Module):
    """`DenseHead` with one tower for classes and boxes, at under half the cost.

    It also gives each anchor's features, and the code of its front if `front_size` is not 0.
    """

    towers: Towers
    anchors: int
    classes: int
    box_size: int
    front_size: int = 0

    @nn.compact
    def __call__(self, maps: list[Array]) -> tuple[Array, Array, Array, Array | None]:
        count, width = maps[0].shape[0], maps[0].shape[-1]
        maps = _hidden(maps, self.towers, nn.initializers.xavier_uniform())
        cells = jnp.concatenate([x.reshape(count, -1, 1, width) for x in maps], axis=1)
        x = nn.relu(Conv(self.anchors * (3 * width // 2), 1, name="dense")(cells))
        x = x.reshape(count, -1, 1, 3 * width // 2)
        init = nn.initializers.normal(0.01)
        y = Conv(self.classes + self.box_size, 1, kernel_init=init, name="output")(x)
        y = y[:, :, 0].astype(jnp.float32)
        own = cells.repeat(self.anchors, axis=1)[:, :, 0]
        fronts = Readout(self.front_size, name="front")(x) if self.front_size else None
        return y[..., : self.classes] + _FIRST_LOGIT, y[..., self.classes :], own, fronts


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
