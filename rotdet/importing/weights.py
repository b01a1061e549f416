"""Gives a network's variables their values from PyTorch's tensors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rotdet.errors import InputError
from rotdet.models.pretrained import TORCH_LEAVES

_EPSILON = 1e-5  # Of rotdet's batch norms.


class Source(NamedTuple):
    """Where the values of one layer are."""

    layers: tuple[str, ...]  # Their outputs are put side by side.
    # Each changes an array with rotdet's order of axes: (rows, columns, inputs, outputs).
    on_inputs: Callable[[np.ndarray], np.ndarray] = np.asarray
    on_outputs: Callable[[np.ndarray], np.ndarray] = np.asarray
    epsilon: float = _EPSILON  # A batch norm's.
    copies: tuple[str, ...] = ()  # Other names under which a shared layer was saved.


class Translation(NamedTuple):
    """What a config's model is in rotdet."""

    settings: dict[str, Any]  # By full keys.
    classes: int
    source: Callable[[str], Source]  # Given a layer's path, such as "neck/lateral3".


def convert_weights(
    tensors: Mapping[str, np.ndarray], wanted: Mapping[str, Any], source_of: Callable[[str], Source]
) -> dict[str, np.ndarray]:
    """Values for the variables whose names and shapes `wanted` gives. No tensor may be left."""
    variables, used = {}, set()
    for name, variable in wanted.items():
        layer, _, leaf = name.partition("/")[2].rpartition("/")
        source, suffix = source_of(layer), TORCH_LEAVES[leaf]
        keys = [f"{theirs}.{suffix}" for theirs in source.layers]
        used |= {*keys, *(f"{copy}.{suffix}" for copy in source.copies)}
        parts = [tensors.get(key, np.zeros(0)) for key in keys]
        parts = [part.transpose(2, 3, 1, 0) if part.ndim == 4 else part for part in parts]
        fits = all(part.ndim and part.shape[:-1] == variable.shape[:-1] for part in parts)
        if not fits or sum(part.shape[-1] for part in parts) != variable.shape[-1]:
            raise InputError(f"it has no {keys[0]} that fits its config. Give --config its own.")
        value = source.on_outputs(np.concatenate(parts, axis=-1).astype(np.float32))
        if not np.isfinite(value).all():
            raise InputError(f"its {keys[0]} is not finite. Import an earlier checkpoint.")
        if leaf == "var":
            value = value + (source.epsilon - _EPSILON)
        variables[name] = np.float32(source.on_inputs(value) if leaf == "kernel" else value)
    for key in tensors:
        # mmdetection 2 keeps its moving averages, "ema_...", among the weights.
        if key not in used and not key.endswith("num_batches_tracked") and key[:4] != "ema_":
            raise InputError(f"its config has no place for {key}. Give --config its own.")
    return variables
