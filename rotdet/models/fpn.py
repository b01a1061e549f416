"""The feature pyramid (arXiv:1612.03144)."""

import flax.linen as nn
from jax import Array

from rotdet.models.layers import Conv


class FPN(nn.Module):
    """C2 and deeper in; one map out for each of `levels`, where level k has stride 2**k."""

    width: int
    levels: tuple[int, ...]

    @nn.compact
    def __call__(self, features: list[Array]) -> list[Array]:
        maps, above, deepest = {}, None, len(features) + 1
        for level in range(deepest, self.levels[0] - 1, -1):
            merged = Conv(self.width, 1, name=f"lateral{level}")(features[level - 2])
            if above is not None:
                _, rows, columns, _ = merged.shape
                merged += above.repeat(2, axis=1).repeat(2, axis=2)[:, :rows, :columns]
            above = merged
            if level <= self.levels[-1]:
                maps[level] = Conv(self.width, name=f"output{level}")(merged)
        for level in range(deepest + 1, self.levels[-1] + 1):
            below = maps[deepest] if level == deepest + 1 else nn.relu(maps[level - 1])
            maps[level] = Conv(self.width, stride=2, name=f"output{level}")(below)
        return [maps[level] for level in self.levels]
