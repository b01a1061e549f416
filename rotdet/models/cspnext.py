"""RTMDet's backbone, CSPNeXt, and the pyramid of the same blocks (arXiv:2212.07784)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from rotdet.models.fpn import enlarged
from rotdet.models.layers import IMAGENET_MEAN, Conv, ConvNorm, standardised

# Each size's share of the large one's depth, and of its width.
FACTORS = {
    "cspnext_tiny": (0.167, 0.375),
    "cspnext_s": (0.33, 0.5),
    "cspnext_m": (0.67, 0.75),
    "cspnext_l": (1.0, 1.0),
    "cspnext_x": (1.33, 1.25),
}
_DEPTHS = (3, 6, 6, 3)


def count_blocks(depth_factor: float, in_large: int = 3) -> int:
    return max(1, round(in_large * depth_factor))


def _unit(x: Array, live: bool, name: str, width: int | None, size: int, stride: int = 1) -> Array:
    return nn.silu(ConvNorm(width, size, stride, name=name)(x, live))


class CrossStage(nn.Module):
    """Half of the channels pass through the blocks, and half pass them by."""

    width: int
    blocks: int
    residual: bool = False
    attention: bool = False  # Each channel is gated by the means of the whole view.

    @nn.compact
    def __call__(self, x: Array, live: bool) -> Array:
        half = self.width // 2
        main = _unit(x, live, "main", half, 1)
        for index in range(self.blocks):
            y = _unit(main, live, f"block{index}_dense", half, 3)
            y = _unit(y, live, f"block{index}_depthwise", None, 5)
            y = _unit(y, live, f"block{index}_pointwise", half, 1)
            main = main + y if self.residual else y
        x = jnp.concatenate([main, _unit(x, live, "bypass", half, 1)], axis=-1)
        if self.attention:
            means = x.mean(axis=(1, 2), keepdims=True)
            x *= nn.hard_sigmoid(Conv(2 * half, 1, name="attention")(means))
        return _unit(x, live, "joined", self.width, 1)


def _pooled(x: Array) -> Array:
    """`x` beside its maxima over 5, 9 and 13 cells."""
    maps = [x]
    for _ in range(3):
        maps.append(nn.max_pool(maps[-1], (5, 5), padding=[(2, 2), (2, 2)]))
    return jnp.concatenate(maps, axis=-1)


class CSPNeXt(nn.Module):
    """RGB bytes to the features of its first `stages` stages, at strides 4 to 32."""

    depth_factor: float
    width_factor: float
    frozen_norms: bool = True
    dtype: str = "float32"
    stages: int = 4
    mean_colour: tuple[float, ...] = IMAGENET_MEAN

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], train: bool = False
    ) -> list[Float[Array, "batch rows columns channels"]]:
        live, width = train and not self.frozen_norms, int(64 * self.width_factor)
        x = _unit(
            standardised(images, self.dtype, self.mean_colour), live, "stem1", width // 2, 3, 2
        )
        x = _unit(_unit(x, live, "stem2", width // 2, 3), live, "stem3", width, 3)
        features = []
        for stage, depth in enumerate(_DEPTHS[: self.stages], 1):
            name, width, last = f"stage{stage}", 2 * width, stage == len(_DEPTHS)
            x = _unit(x, live, f"{name}_down", width, 3, 2)
            if last:
                x = _pooled(_unit(x, live, f"{name}_narrowed", width // 2, 1))
                x = _unit(x, live, f"{name}_pooled", width, 1)
            blocks = count_blocks(self.depth_factor, depth)
            x = CrossStage(width, blocks, residual=not last, attention=True, name=name)(x, live)
            features.append(x)
        return features


class PathAggregation(nn.Module):
    """A pyramid with a pass from coarse to fine, and then one back (arXiv:1803.01534)."""

    width: int
    pyramid_levels: tuple[int, ...]

    @nn.compact
    def __call__(self, features: list[Array], blocks: int, live: bool) -> list[Array]:
        maps = {level: x for level, x in enumerate(features, 2) if level >= self.pyramid_levels[0]}
        widths, upper = {level: x.shape[-1] for level, x in maps.items()}, list(maps)[1:]
        for level in reversed(upper):
            finer, width = maps[level - 1], widths[level - 1]
            maps[level] = _unit(maps[level], live, f"reduced{level}", width, 1)
            both = jnp.concatenate([enlarged(maps[level], finer), finer], axis=-1)
            maps[level - 1] = CrossStage(width, blocks, name=f"finer{level - 1}")(both, live)
        for level in (level for level in upper if level in self.pyramid_levels):
            below = _unit(maps[level - 1], live, f"down{level}", widths[level - 1], 3, 2)
            both = jnp.concatenate([below, maps[level]], axis=-1)
            maps[level] = CrossStage(widths[level], blocks, name=f"coarser{level}")(both, live)
        return [_unit(maps[k], live, f"output{k}", self.width, 3) for k in self.pyramid_levels]
