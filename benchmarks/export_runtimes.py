"""Runs every size of `default`, and RetinaNet, in other runtimes beside `Detector`.

python benchmarks/export_runtimes.py [--trained MODEL IMAGES]...

Each model has random weights, and is given a batch of three generated images of 128 x 256 pixels.
A trained one gets three JPEGs of the folder, stretched. OpenVINO is used if it is installed.
"""

import argparse
import importlib.util
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import rotdet
from rotdet.inference.candidates import CutOffs, Kept
from rotdet.inference.export import export
from rotdet.inference.export_check import compare, detections_in, probe_images
from rotdet.models.backbones import SIZES
from rotdet.settings.building import abstract_variables


def with_random_weights(config: str, *settings: str) -> rotdet.Detector:
    """Scaled so that a signal neither fades nor grows on its way through."""
    built = rotdet.build_detector(rotdet.load_config(config, settings), ["a", "b", "c"])
    rng, variables = np.random.default_rng(0), {}
    for name, like in abstract_variables(built.network).items():
        values = rng.normal(size=like.shape) / np.sqrt(np.prod(like.shape[:-1]))
        if like.ndim == 1:
            values = 1 + 0.1 * values if name.endswith(("var", "scale")) else 0.1 * values
        variables[name] = np.float32(values)
    return rotdet.Detector(built.run, variables, dtype="float32")


def in_each_runtime(path: str, images: np.ndarray, plain: bool) -> Iterator[tuple[str, Any]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    yield "onnxruntime", dict(zip(names, session.run(None, {"image": images}), strict=True))
    if importlib.util.find_spec("openvino"):
        sys.modules["openvino_telemetry"] = None  # It then sends nothing.
        import openvino

        # On recent processors its default is bfloat16.
        model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        yield "OpenVINO", dict(zip(names, model(images).to_tuple(), strict=True))
    if plain:
        network = cv2.dnn.readNetFromONNX(path)
        network.setInput(images)
        yield "OpenCV", dict(zip(names, network.forward(names), strict=True))


def report(name: str, detector: rotdet.Detector, images: np.ndarray, folder: str) -> None:
    detector._runner.shape = images.shape[1:3]  # As the files get them, with no padding.
    found = detector(images, scale=1, min_score=0)
    lowest = max(each.scores[:30][-1] for each in found)
    low = 0.999 * lowest
    expected = [Kept(each.corners, each.scores, each.labels) for each in found]
    for form, options in (
        ("--batch any", {"batch": "any"}),
        ("--no-nms", {"batch": 3, "nms": False}),
    ):
        file = export(
            detector, f"{folder}/m.onnx", side=images.shape[1:3], min_score=low, **options
        )
        for runtime, outputs in in_each_runtime(str(file.path), images, "nms" in options):
            theirs = detections_in(outputs, CutOffs(low, math.inf, detector.run.nms_iou))
            # `Detector` drops a box whose centre lies well outside the image.
            inside = [without_outsiders(kept, images.shape[2:0:-1]) for kept in theirs]
            compared, matched, gap = compare(expected, inside, lowest)
            print(f"{name:18}{form:13}{runtime:13}{matched} of {compared} within {gap:.0e} px")


def without_outsiders(kept: Kept, size: tuple[int, ...]) -> Kept:
    centres = kept.shapes.mean(axis=1) if kept.shapes.ndim == 3 else kept.shapes[:, :2]
    inside = ((centres > -3) & (centres < np.add(size, 3))).all(axis=1)
    return Kept(*(part[inside] for part in kept))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", nargs=2, action="append", default=[], type=Path)
    parser.add_argument("--only", nargs="*", default=[*SIZES, "retinanet"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            given = ("default", f"model.size={name}") if name in SIZES else (name,)
            detector = with_random_weights(*given, "model.weights=none", "data.image_size=128")
            report(name, detector, probe_images((128, 256), 3), folder)
        for model, photos in options.trained:
            detector = rotdet.Detector.load(model)
            side = detector.run.sizing.image_size
            pixels = [
                cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in sorted(photos.glob("*.jpg"))[:3]
            ]
            images = np.stack([cv2.resize(image, (2 * side, side)) for image in pixels])
            report(model.name, detector, images, folder)
