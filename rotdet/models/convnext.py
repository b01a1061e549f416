"""ConvNeXt-Tiny (arXiv:2201.03545), laid out as timm's is."""

from collections.abc import Collection

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from rotdet.models.layers import Conv, Depthwise, standardised
from rotdet.models.precision import precision_for

_WIDTH = 96


def _norm(x: Array, name: str) -> Array:
    return nn.LayerNorm(dtype=x.dtype, use_fast_variance=False, name=name)(x)


def _patches(x: Array, width: int, size: int, name: str) -> Array:
    """One vector for each square of `size` cells. A last, partial square is filled with zeros."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % size), (0, -x.shape[2] % size), (0, 0)))
    options = {"dtype": x.dtype, "precision": precision_for(x), "name": name}
    return nn.Conv(width, (size, size), size, "VALID", **options)(x)  # type: ignore[arg-type]


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        y = Conv(4 * width, 1, name="fc1")(_norm(Depthwise(7, name="conv_dw")(x), "norm"))
        y = Conv(width, 1, name="fc2")(nn.gelu(y, approximate=False))
        return x + y * self.param("gamma", nn.initializers.constant(1e-6), (width,)).astype(x.dtype)


class ConvNeXt(nn.Module):
    """RGB bytes to the features of its first `stages` stages, at strides 4 to 32."""

    depths: tuple[int, int, int, int] = (3, 3, 9, 3)
    frozen_norms: bool = True  # It has no batch norms.
    dtype: str = "float32"
    stages: int = 4

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], train: bool = False
    ) -> list[Float[Array, "batch rows columns channels"]]:
        x = _norm(_patches(standardised(images, self.dtype), _WIDTH, 4, "stem"), "stem_norm")
        features = []
        for stage, depth in enumerate(self.depths[: self.stages], 1):
            if stage > 1:
                x = _patches(_norm(x, f"stage{stage}_norm"), 2 * x.shape[-1], 2, f"stage{stage}")
            for index in range(depth):
                x = Block(name=f"stage{stage}_{index}")(x)
            features.append(x)
        return features


def timm_layer(ours: str, layers: Collection[str]) -> str:
    """For example, "stage2_0/fc1" is timm's "stages.1.blocks.0.mlp.fc1"."""
    block, *layer = ours.split("/")
    stage, _, index = block.partition("_")
    if stage == "stem":
        return "stem.1" if index else "stem.0"
    stage = f"stages.{int(stage[-1]) - 1}"
    if not index.isdigit():
        return f"{stage}.downsample.{0 if index else 1}"
    return ".".join([stage, "blocks", index, *layer]).replace(".fc", ".mlp.fc")
