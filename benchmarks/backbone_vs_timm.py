"""Compares each backbone's features with timm's, from one weights file. Needs `timm`.

python benchmarks/backbone_vs_timm.py [--peer-python PYTHON] [--random] resnet18 resnet50

With --random, timm makes the weights file itself, so nothing is downloaded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from common import run
from flax.traverse_util import flatten_dict, unflatten_dict

from rotdet.models.backbones import BACKBONES
from rotdet.models.pretrained import find_weights

TIMM_PROGRAM = """
import re, sys, numpy as np, timm, torch
from safetensors.torch import load_file, save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

name, weights, folder, random = sys.argv[1:]
images = np.load(f"{folder}/images.npy") / 255
images = (images - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
images = torch.tensor(images).float().permute(0, 3, 1, 2)
model = timm.create_model(name, features_only=True)
if name.startswith("mobilenet"):  # Ours ends before the last, widening convolution.
    model.blocks[-1] = torch.nn.Identity()
if random == "True":
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.data.uniform_(0.2, 0.6)
        norm.running_var.data += 1
    save_file(model.state_dict(), weights)
# To give features, timm flattens the names of some models' stages.
state = {re.sub(r"^(stem|stages)\\.", r"\\1_", k): v for k, v in load_file(weights).items()}
assert not model.load_state_dict(state, strict=False).missing_keys
with torch.no_grad():
    np.savez(f"{folder}/features.npz", *(x.permute(0, 2, 3, 1) for x in model.eval()(images)[-4:]))
"""


def largest_difference(name: str, peer_python: str, random: bool, folder: Path) -> float:
    backbone = BACKBONES[name]
    # Where timm's ConvNeXt drops a last, partial patch, ours fills it.
    images = np.random.default_rng(0).integers(
        256, size=(2, 128 if name == "convnext_tiny" else 131, 160, 3), dtype=np.uint8
    )
    np.save(folder / "images.npy", images)
    weights = folder / "w.safetensors" if random else find_weights(backbone.hub_name, "imagenet")
    timm_name = backbone.hub_name.removeprefix("timm/").partition(".")[0]
    run(peer_python, "-c", TIMM_PROGRAM, timm_name, weights, folder, random)

    network = backbone.make()
    shapes = jax.eval_shape(network.init, jax.random.key(0), images)
    wanted = flatten_dict({kind: {"backbone": tree} for kind, tree in shapes.items()}, sep="/")
    nested = unflatten_dict(backbone.read_weights(weights, wanted), sep="/")
    ours = jax.jit(network.apply)({kind: tree["backbone"] for kind, tree in nested.items()}, images)
    theirs = np.load(folder / "features.npz").values()
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbones", nargs="+")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--random", action="store_true")
    options = parser.parse_args()
    for backbone in options.backbones:
        with tempfile.TemporaryDirectory() as scratch:
            error = largest_difference(backbone, options.peer_python, options.random, Path(scratch))
        print(f"{backbone}: C2 to C5 differ by at most {error:.1e} of the largest feature")
