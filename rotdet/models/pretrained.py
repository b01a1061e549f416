"""ImageNet weights in timm's or torchvision's names, from the Hugging Face hub or a folder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rotdet import hub
from rotdet.errors import InputError

_LEAVES = {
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


def _timm_name(ours: str, deep: bool) -> str:
    """For example, "params/backbone/stage2_0/unit1/norm/scale" gives "layer2.0.bn1.weight"."""
    _, _, *modules, layer, leaf = ours.split("/")
    is_norm = layer == "norm"
    number = int(modules[-1][-1]) if modules[-1] != "shortcut" else 0
    if modules[0].startswith("stem"):
        if deep and not (is_norm and number == 3):
            name = f"conv1.{3 * (number - 1) + is_norm}"
        else:
            name = "bn1" if is_norm else "conv1"
    else:
        block = re.sub(r"stage(\d)_", r"layer\1.", modules[0])
        unit = f"{'bn' if is_norm else 'conv'}{number}"
        name = f"{block}.{unit if number else f'downsample.{deep + is_norm}'}"
    return f"{name}.{_LEAVES[leaf]}"


def import_weights(path: Path, wanted: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Values for a detector's backbone variables, whose names and shapes `wanted` gives."""
    try:
        theirs = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path}: not a safetensors file ({error}). {_ALTERNATIVES}") from error
    weights, deep = {}, any("/stem3/" in name for name in wanted)
    for name, like in wanted.items():
        source = _timm_name(name, deep)
        value = theirs.get(source)
        if value is not None and value.ndim == 4:
            value = value.transpose(2, 3, 1, 0)
        if value is None or value.shape != like.shape:
            raise InputError(
                f"{path}: has no {source} that fits this backbone. "
                "Set model.backbone to the network that these weights belong to."
            )
        weights[name] = np.ascontiguousarray(value, np.float32)
    ours = {_timm_name(name, deep) for name in wanted}
    used = tuple({name.split(".")[0] for name in ours})  # The last stages may be left out.
    blocks = [name for name in theirs if name.startswith(used) and name.endswith(".conv1.weight")]
    if spare := [name for name in blocks if name not in ours]:
        raise InputError(
            f"{path}: holds a deeper network (it has {spare[0]}). "
            "Set model.backbone to the network that these weights belong to."
        )
    return weights
