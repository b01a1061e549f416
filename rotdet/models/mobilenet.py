"""MobileNetV4-Conv-Small (arXiv:2404.10518), laid out as timm's is."""

from collections.abc import Collection

import flax.linen as nn
from jaxtyping import Array, Float, UInt8

from rotdet.models.layers import ConvNorm, standardised

# Each of the first two stages is a 3x3 convolution at stride 2, and a 1x1. These are their widths.
_PLAIN_STAGES = ((32, 32), (96, 64))
# The width of each later stage, and its blocks: the size of the first depthwise filter, the hidden
# width, and the size of the second filter. A size of 0 leaves that filter out.
_INVERTED_STAGES = (
    (96, ((5, 192, 5), *[(0, 192, 3)] * 4, (3, 384, 0))),
    (128, ((3, 576, 3), (5, 512, 5), (0, 512, 5), (0, 384, 5), (0, 512, 3), (0, 512, 3))),
)


class InvertedBottleneck(nn.Module):
    first: int
    hidden: int
    second: int
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, live: bool) -> Array:
        y = ConvNorm(None, self.first, name="dw_start")(x, live) if self.first else x
        y = nn.relu(ConvNorm(self.hidden, 1, name="pw_exp")(y, live))
        if self.second:
            y = nn.relu(ConvNorm(None, self.second, self.stride, name="dw_mid")(y, live))
        y = ConvNorm(self.width, 1, name="pw_proj")(y, live)
        return x + y if self.stride == 1 else y


class MobileNet(nn.Module):
    """RGB bytes to the features of its first `stages` stages, at strides 4 to 32."""

    frozen_norms: bool = True
    dtype: str = "float32"
    stages: int = 4

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "batch height width 3"], train: bool = False
    ) -> list[Float[Array, "batch rows columns channels"]]:
        live, features = train and not self.frozen_norms, []
        x = nn.relu(ConvNorm(32, 3, 2, name="stem")(standardised(images, self.dtype), live))
        for stage, (hidden, width) in enumerate(_PLAIN_STAGES, 1):
            x = nn.relu(ConvNorm(hidden, 3, 2, name=f"stage{stage}_0")(x, live))
            x = nn.relu(ConvNorm(width, 1, name=f"stage{stage}_1")(x, live))
            features.append(x)
        for stage, (width, blocks) in enumerate(_INVERTED_STAGES[: self.stages - 2], 3):
            for index, block in enumerate(blocks):
                stride, name = 1 if index else 2, f"stage{stage}_{index}"
                x = InvertedBottleneck(*block, width, stride, name=name)(x, live)
            features.append(x)
        return features


def timm_layer(ours: str, layers: Collection[str]) -> str:
    """For example, "stage3_0/dw_mid/norm" is timm's "blocks.2.0.dw_mid.bn"."""
    block, *unit, layer = ours.split("/")
    if block == "stem":
        return "conv_stem" if layer == "conv" else "bn1"
    stage, index = block.removeprefix("stage").split("_")
    layer = layer if layer == "conv" else "bn" if unit else "bn1"
    return ".".join(["blocks", str(int(stage) - 1), index, *unit, layer])
