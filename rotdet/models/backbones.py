"""The backbones that `model.backbone` names."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn

from rotdet.errors import InputError
from rotdet.models import convnext, cspnext, mobilenet, resnet
from rotdet.models.pretrained import import_weights
from rotdet.models.resnet import Architecture, ResNet


def stage_by_name(layer: str) -> int:
    """0 for a layer in "stem...", and N for one in "stageN..."."""
    if not (found := re.match(r"stem|stage(\d)", layer)):
        raise InputError(
            f"model.frozen_stages cannot tell which stage the backbone's {layer} is in. Set it to "
            "0, name the layers stem and stage1 to stage4, or give the Backbone a stage_of."
        )
    return int(found[1] or 0)


def _timm(timm_layer: Callable[..., str], shortened: bool = False) -> Callable[..., dict[str, Any]]:
    return functools.partial(import_weights, timm_layer=timm_layer, shortened=shortened)


class Backbone(NamedTuple):
    # Takes `frozen_norms`, `dtype` and `stages`. Its module maps (RGB bytes, train) to that many
    # feature maps, from stride 4 on.
    make: Callable[..., nn.Module]
    heavy: bool = False  # It suits the papers' head and image sizes.
    hub_name: str = ""  # Its ImageNet weights on the Hugging Face hub.
    stage_of: Callable[[str], int] = stage_by_name  # Given a variable's path in the backbone.
    # Gives the variables, whose names and shapes it is shown, their values from a file.
    read_weights: Callable[[Path, Mapping[str, Any]], dict[str, Any]] = _timm(resnet.timm_layer)
    rate: float = 0.04  # Its share of the learning rate, if it is pretrained.
    widest_muon: int = 128  # Layers with more outputs are trained by Adam, which is cheaper.


def _resnet(depths: tuple[int, int, int, int], hub_name: str = "", **layout: Any) -> Backbone:
    architecture = Architecture(depths, **layout)
    return Backbone(functools.partial(ResNet, architecture), architecture.bottleneck, hub_name)


_CONVNEXT = "timm/convnext_tiny.fb_in22k_ft_in1k"
_DEEP = functools.partial(_resnet, bottleneck=True)
_V1D = functools.partial(_DEEP, stem="deep")

BACKBONES = {
    "tiny": _resnet((1, 1, 1, 1), width=16, stem="light"),
    "light": _resnet((1, 1, 1, 1), width=24, stem="light"),
    "mobilenetv4": Backbone(
        mobilenet.MobileNet,
        hub_name="timm/mobilenetv4_conv_small.e2400_r224_in1k",
        read_weights=_timm(mobilenet.timm_layer),
        rate=0.1,
        widest_muon=576,
    ),
    # ConvNeXt-Tiny, with only the first three of the nine blocks of its third stage.
    "convnext_short": Backbone(
        functools.partial(convnext.ConvNeXt, (3, 3, 3, 3)),
        hub_name=_CONVNEXT,
        read_weights=_timm(convnext.timm_layer, shortened=True),
    ),
    "convnext_tiny": Backbone(
        convnext.ConvNeXt, True, _CONVNEXT, read_weights=_timm(convnext.timm_layer)
    ),
    "resnet18": _resnet((2, 2, 2, 2), "timm/resnet18.tv_in1k"),
    "resnet34": _resnet((3, 4, 6, 3), "timm/resnet34.a1_in1k"),
    "resnet50": _DEEP((3, 4, 6, 3), "timm/resnet50.tv_in1k"),
    "resnet101": _DEEP((3, 4, 23, 3), "timm/resnet101.tv_in1k"),
    "resnet152": _DEEP((3, 8, 36, 3), "timm/resnet152.tv_in1k"),
    "resnet50d": _V1D((3, 4, 6, 3), "timm/resnet50d.ra2_in1k"),
    "resnet101d": _V1D((3, 4, 23, 3), "timm/resnet101d.ra2_in1k"),
    "resnet152d": _V1D((3, 8, 36, 3), "timm/resnet152d.ra2_in1k"),
    **{
        name: Backbone(functools.partial(cspnext.CSPNeXt, *factors), heavy=factors[1] > 0.5)
        for name, factors in cspnext.FACTORS.items()
    },
}

# `model.size` is another way to name one of these.
SIZES = {
    "nano": "light",
    "small": "mobilenetv4",
    "medium": "convnext_short",
    "large": "convnext_tiny",
}
