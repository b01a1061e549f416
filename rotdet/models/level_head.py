"""RTMDet's head: its levels share their convolutions, but not their norms or their outputs."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.models.layers import Conv, batch_norm

_SMALL = nn.initializers.normal(0.01)


class _Outputs(nn.Module):
    features: int
    bias: float

    @nn.compact
    def __call__(self, maps: list[Array]) -> list[Array]:
        start = _SMALL, nn.initializers.constant(self.bias)
        return [
            Conv(self.features, 1, 1, True, *start, name=f"level{i}")(x) for i, x in enumerate(maps)
        ]


class _Tower(nn.Module):
    depth: int
    anchors: int
    size: int
    bias: float = 0.0

    @nn.compact
    def __call__(self, maps: list[Array], live: bool) -> Float[Array, "batch anchors size"]:
        for index in range(self.depth):
            hidden = Conv(maps[0].shape[-1], 3, 1, False, _SMALL, name=f"hidden{index}")
            maps = [
                nn.silu(batch_norm(hidden(x), live, f"norm{index}_level{level}"))
                for level, x in enumerate(maps)
            ]
        maps = _Outputs(self.anchors * self.size, self.bias, name="output")(maps)
        flat = [x.reshape(x.shape[0], -1, self.size) for x in maps]
        return jnp.concatenate(flat, axis=1).astype(jnp.float32)


class LevelHead(nn.Module):
    """Class logits and box outputs, ordered by level, row, column and anchor."""

    depth: int
    anchors: int
    classes: int
    box_size: int

    @nn.compact
    def __call__(
        self, maps: list[Array], live: bool
    ) -> tuple[Float[Array, "batch anchors classes"], Float[Array, "batch anchors size"]]:
        shape = self.depth, self.anchors
        logits = _Tower(*shape, self.classes, math.log(0.01 / 0.99), name="classes")(maps, live)
        return logits, _Tower(*shape, self.box_size, name="boxes")(maps, live)
