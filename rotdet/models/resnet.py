"""ResNet backbones (arXiv:1512.03385), laid out as timm's are."""

import re
from collections.abc import Collection
from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float, UInt8

from rotdet.models.layers import IMAGENET_MEAN, ConvNorm, standardised


class Architecture(NamedTuple):
    depths: tuple[int, int, int, int]
    bottleneck: bool = False
    width: int = 64
    stem: str = "classic"  # "deep" is v1d's, with pooled shortcuts; "light" has no max-pool.


class Block(nn.Module):
    architecture: Architecture
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, live: bool) -> Array:
        if self.architecture.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, layer in enumerate(layers, 1):
            y = ConvNorm(*layer, name=f"unit{number}")(y if number == 1 else nn.relu(y), live)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            stride = self.stride
            if stride > 1 and self.architecture.stem == "deep":
                x, stride = nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False), 1
            x = ConvNorm(y.shape[-1], 1, stride, name="shortcut")(x, live)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """RGB bytes to the features of its first `stages` stages: C2 to C5, at strides 4 to 32."""

    architecture: Architecture
    frozen_norms: bool = True
    dtype: str = "float32"
    stages: int = 4
    mean_colour: tuple[float, ...] = IMAGENET_MEAN

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], train: bool = False
    ) -> list[Float[Array, "batch rows columns channels"]]:
        live = train and not self.frozen_norms
        width, stem = self.architecture.width, self.architecture.stem
        x = standardised(images, self.dtype, self.mean_colour)
        layers = {
            "classic": [(width, 7, 2)],
            "deep": [(width // 2, 3, 2), (width // 2, 3, 1), (width, 3, 1)],
            "light": [(width, 5, 4)],
        }
        for number, layer in enumerate(layers[stem], 1):
            x = nn.relu(ConvNorm(*layer, name=f"stem{number}")(x, live))
        if stem != "light":
            x = nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])
        features = []
        for stage, depth in enumerate(self.architecture.depths[: self.stages]):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                name = f"stage{stage + 1}_{index}"
                x = Block(self.architecture, width << stage, stride, name=name)(x, live)
            features.append(x)
        return features


def timm_layer(ours: str, layers: Collection[str]) -> str:
    """For example, "stage2_0/unit1/norm" is timm's "layer2.0.bn1"."""
    *modules, layer = ours.split("/")
    is_norm, deep = layer == "norm", "stem3/conv" in layers
    number = int(modules[-1][-1]) if modules[-1] != "shortcut" else 0
    if modules[0].startswith("stem"):
        if deep and not (is_norm and number == 3):
            return f"conv1.{3 * (number - 1) + is_norm}"
        return "bn1" if is_norm else "conv1"
    block = re.sub(r"stage(\d)_", r"layer\1.", modules[0])
    unit = f"{'bn' if is_norm else 'conv'}{number}"
    return f"{block}.{unit if number else f'downsample.{deep + is_norm}'}"
