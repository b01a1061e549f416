"""Feature pyramids (arXiv:1612.03144)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rotdet.models.layers import Conv, activated


def enlarged(x: Array, like: Array) -> Array:
    return x.repeat(2, axis=1).repeat(2, axis=2)[:, : like.shape[1], : like.shape[2]]


def _interpolated(x: Array, like: Array) -> Array:
    """Bilinear. A stride of 2 centres coarse cell i on fine cell 2i; the odd cells lie between."""
    x = enlarged(x, like)
    x = (x + jnp.concatenate([x[:, 1:], x[:, -1:]], axis=1)) / 2
    return (x + jnp.concatenate([x[:, :, 1:], x[:, :, -1:]], axis=2)) / 2


class FPN(nn.Module):
    """C2 and deeper in; one map out for pyramid level, where level k has stride 2**k."""

    width: int
    pyramid_levels: tuple[int, ...]
    blended: bool = False  # The coarser level is interpolated and averaged in, not added.
    from_backbone: bool = False  # Levels below the backbone's start from it, and have no ReLU.

    @nn.compact
    def __call__(self, features: list[Array]) -> list[Array]:
        maps, above, deepest = {}, None, len(features) + 1
        for level in range(deepest, self.pyramid_levels[0] - 1, -1):
            merged = Conv(self.width, 1, name=f"lateral{level}")(features[level - 2])
            if above is not None and self.blended:
                merged = (merged + _interpolated(above, merged)) / 2
            elif above is not None:
                merged += enlarged(above, merged)
            above = merged
            if level <= self.pyramid_levels[-1]:
                maps[level] = Conv(self.width, name=f"output{level}")(merged)
        for level in range(deepest + 1, self.pyramid_levels[-1] + 1):
            if level == deepest + 1:
                below = features[-1] if self.from_backbone else maps[deepest]
            else:
                below = maps[level - 1] if self.from_backbone else nn.relu(maps[level - 1])
            maps[level] = Conv(self.width, stride=2, name=f"output{level}")(below)
        return [maps[level] for level in self.pyramid_levels]


class DeepFPN(nn.Module):
    """A pyramid that goes on below a short backbone, with a hidden layer at every step.

    Its coarse levels are cheap, and give the fine ones a view as wide as the largest objects.
    """

    width: int
    pyramid_levels: tuple[int, ...]

    @nn.compact
    def __call__(self, features: list[Array]) -> list[Array]:
        def layer(x: Array, name: str, stride: int = 1) -> Array:
            return activated(Conv(self.width, stride=stride, name=name)(x), f"{name}_norm")

        finest, deepest = self.pyramid_levels[0], len(features) + 1
        maps = {}
        for level in range(finest, deepest + 1):
            x = Conv(self.width, 1, name=f"lateral{level}")(features[level - 2])
            maps[level] = nn.LayerNorm(dtype=x.dtype, name=f"lateral{level}_norm")(x)
        for level in range(deepest + 1, self.pyramid_levels[-1] + 1):
            maps[level] = layer(maps[level - 1], f"down{level}", stride=2)
        for level in sorted(maps, reverse=True):
            if level + 1 in maps:
                maps[level] += enlarged(maps[level + 1], maps[level])
            maps[level] += layer(maps[level], f"output{level}")
        return [maps[level] for level in self.pyramid_levels]
