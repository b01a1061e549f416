"""The feature pyramid (arXiv:1612.03144)."""

import flax.linen as nn
from jax import Array

from rotdet.models.layers import Conv


class FPN(nn.Module):
    """C2 to C5 in; one map out for each of `levels`, where level k has stride 2**k."""

    width: int
    levels: tuple[int, ...]

    @nn.compact
    def __call__(self, features: list[Array]) -> list[Array]:
        maps, above = {}, None
        for level in range(5, self.levels[0] - 1, -1):
            merged = Conv(self.width, 1, name=f"lateral{level}")(features[level - 2])
            if above is not None:
                _, rows, columns, _ = merged.shape
                merged += above.repeat(2, axis=1).repeat(2, axis=2)[:, :rows, :columns]
            above = merged
            if level <= self.levels[-1]:
                maps[level] = Conv(self.width, name=f"output{level}")(merged)
        for level in range(6, self.levels[-1] + 1):
            below = maps[5] if level == 6 else nn.relu(maps[level - 1])
            maps[level] = Conv(self.width, stride=2, name=f"output{level}")(below)
        return [maps[level] for level in self.levels]
