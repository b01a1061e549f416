"""ImageNet weights in timm's or torchvision's names, from the Hugging Face hub or a folder."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rotdet import hub
from rotdet.errors import InputError

TORCH_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_ALTERNATIVES = (
    f"Give a folder that holds timm's {hub.FILE} with --set model.weights=FOLDER, "
    "or start from scratch with --set model.weights=none."
)
_OTHER_BACKBONE = "Set model.backbone to the network that these weights belong to."


def find_weights(hub_name: str, source: str) -> Path:
    """The file for "imagenet", for "hf:OWNER/NAME", or for a local file or folder."""
    if source == "imagenet" or source.startswith(hub.PREFIX):
        name = hub_name if source == "imagenet" else source.removeprefix(hub.PREFIX)
        return hub.download(name, _ALTERNATIVES)
    path = Path(source).expanduser()
    path = path / hub.FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such weights file. {_ALTERNATIVES}")
    return path


def _block(name: str) -> re.Match[str] | None:
    """The stage and the number of the block that one of timm's variables is in."""
    return re.match(r"(.*\d.*?)\.(\d+)\.(?=[a-z])", name)


def import_weights(
    path: Path,
    wanted: Mapping[str, Any],
    timm_layer: Callable[[str, Collection[str]], str],
    shortened: bool = False,
) -> dict[str, np.ndarray]:
    """Values for a detector's backbone variables, whose names and shapes `wanted` gives.

    `timm_layer` gives timm's name for a layer of the backbone, and is shown all of its layers.
    Only a `shortened` backbone may leave out some of the blocks of a stage.
    """
    try:
        theirs = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path}: not a safetensors file ({error}). {_ALTERNATIVES}") from error
    parts = {name: name.split("/", 2)[2].rpartition("/") for name in wanted}
    layers, weights, blocks = {layer for layer, _, _ in parts.values()}, {}, set()
    for name, (layer, _, leaf) in parts.items():
        source = f"{timm_layer(layer, layers)}.{TORCH_LEAVES.get(leaf, leaf)}"
        value = theirs.get(source)
        if value is not None and leaf == "kernel":
            # A dense layer is a 1x1 convolution here.
            value = value.reshape(*value.shape, 1, 1) if value.ndim == 2 else value
            value = value.transpose(2, 3, 1, 0)
        if value is None or value.shape != wanted[name].shape:
            raise InputError(f"{path}: has no {source} that fits this backbone. {_OTHER_BACKBONE}")
        weights[name] = np.ascontiguousarray(value, np.float32)
        if block := _block(source):
            blocks.add(block.groups())
    stages = {stage for stage, _ in blocks}  # The last ones may be left out.
    for name in () if shortened else theirs:
        if (block := _block(name)) and block[1] in stages and block.groups() not in blocks:
            raise InputError(f"{path}: holds a deeper network (it has {name}). {_OTHER_BACKBONE}")
    return weights
