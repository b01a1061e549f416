"""One command for a GPU machine: checks the reference cases there, then times the main work.

python benchmarks/accelerator.py CASES [--peer-python PYTHON] [--side 1024] [--batch 8]

CASES is the folder of iou.json. The peer is torchvision's RetinaNet, in bfloat16 on a GPU. Its
boxes are upright, so it has less to do. The target is twice its images a second.
"""

import argparse
import functools
import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
import workloads
from flax.traverse_util import unflatten_dict
from speed import Contest, compiled, hold, print_header

from rotdet import analysis, geometry
from rotdet.detectors.loss_types import LOSSES


def check_cases(folder: Path) -> None:
    def columns(name: str, *keys: str) -> list[np.ndarray]:
        cases = json.loads((folder / name).read_text())
        return [np.array([case[key] for case in cases], np.float32) for key in keys]

    a, b, expected = columns("iou.json", "a", "b", "iou")
    for x, y in ((a, b), (b, a)):
        np.testing.assert_allclose(jax.jit(geometry.iou)(x, y), expected, atol=1e-4)
    for case in json.loads((folder / "polygons.json").read_text()):
        _, _, w, h, _ = jax.jit(geometry.from_points)(np.float32(case["points"]))
        np.testing.assert_allclose(w * h, case["min_area"], rtol=1e-5, atol=0.05)
    pairs = columns("losses.json", "prediction", "target")
    for name in LOSSES:
        values = jax.jit(jax.vmap(jax.value_and_grad(analysis.box_loss(name))))(*pairs)
        assert all(np.isfinite(part).all() for part in values), name
    print(f"The reference cases hold on {jax.devices()[0].device_kind}.\n")


def contests(side: int, count: int) -> list[Contest]:
    boxes = workloads.scattered(4000, 60), workloads.scattered(4000, 60, 1)
    piles, batch = workloads.clusters(2000), workloads.scenes(count, side, 40)
    nms = functools.partial(geometry.nms, iou_threshold=0.1)
    network, _, start = workloads.retinanet()

    def predict(variables: dict, images: np.ndarray) -> object:
        stages = network.apply(unflatten_dict(variables, sep="/"), images)
        return stages[-1].detect(side**2 // 128, 0.05, 0.1)

    peer, images = ("torchvision",), f"a batch of {count} at {side} px"
    predicting = compiled(predict, (start.variables, batch[0]))
    return [
        Contest("IoU, 4,000 x 4,000", "iou", boxes, compiled(geometry.pairwise_iou, boxes), peer),
        Contest("NMS, 2,000 boxes", "nms", piles, compiled(nms, piles), ()),
        Contest(f"Prediction, {images}", "detect", batch, predicting, peer, False),
        Contest(
            f"Training step, {images}", "step", batch, workloads.retinanet_step(*batch), peer, False
        ),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs memory too.
    check_cases(options.cases)
    print_header()
    for contest in contests(options.side, options.batch):
        hold(contest, [options.peer_python])
    print(f"\nThe step's own memory: {workloads.step_bytes(options.side) / 1e9:.2f} GB an image.")
