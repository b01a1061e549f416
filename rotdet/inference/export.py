"""Writes a detector, with its decoding and NMS, as one file for other runtimes."""

import importlib.util
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rotdet import geometry
from rotdet.detectors.stage import Stage
from rotdet.errors import InputError, unknown
from rotdet.inference import views
from rotdet.inference.batches import is_crowded, stages_of, usual_limit
from rotdet.inference.detector import Detector
from rotdet.models.layers import plain_convolutions
from rotdet.outputs import Outputs

Detect = Callable[[Any], dict[str, Any]]

_LARGEST_SIDE = 8192
_DENSEST = 4  # Pixels for each candidate in a crowded image. A static graph needs some bound.


def _detect_function(detector: Detector, min_score: float) -> Detect:
    network, cut_off = detector.run.network("float32"), np.float32(min_score)
    variables = jax.device_get(dict(detector.variables))

    def detect(image: Any) -> dict[str, Any]:
        def last_stage(network: Any) -> Stage:
            with plain_convolutions():
                return stages_of(network, variables, image[None])[-1]

        def best(stage: Stage, limit: int) -> list[Any]:
            return [part[0] for part in stage.detect(limit, cut_off, detector.run.nms_iou)]

        def in_crowd() -> list[Any]:
            roomier = network.for_crowds()
            most = max(limit, image.shape[0] * image.shape[1] // _DENSEST)
            return best(stage if roomier is network else last_stage(roomier), most)

        def as_usual() -> list[Any]:
            """Padded, as both branches must give the same shapes."""
            return [
                jnp.concatenate([part, jnp.zeros(whole.shape, whole.dtype)])[: len(whole)]
                for part, whole in zip(best(stage, limit), jax.eval_shape(in_crowd), strict=True)
            ]

        stage, limit = last_stage(network), usual_limit(image.shape)
        crowded = is_crowded(stage, limit, cut_off)[0]
        shapes, scores, labels, kept = jax.lax.cond(crowded, in_crowd, as_usual)
        corners = shapes if shapes.ndim == 3 else geometry.to_corners(shapes)
        return {"corners": corners, "scores": scores, "labels": labels, "kept": kept}

    return detect


def _description(detector: Detector, side: int, min_score: float) -> dict[str, Any]:
    sizing, levels = detector.run.sizing, detector.run.levels
    return {
        "input": "RGB bytes of (side, side, 3): the scaled image at the top left, and zeros",
        "classes": list(detector.classes),
        "side": side,
        "min_score": min_score,
        # The scale is image_size / max(longest side, fit_from), or `scale` if fit_from is null.
        "image_size": sizing.image_size,
        "fit_from": sizing.fit_range[0] if sizing.fit_range else None,
        "scale": sizing.scale,
        "pixel_size": sizing.pixel_sizes[1] if sizing.pixel_sizes else None,
        "levels": {"bands": levels.bands, "low": levels.low, "high": levels.high},
    }


def _as_stablehlo(detect: Detect, image: Any, about: dict[str, Any]) -> bytes:
    text = np.frombuffer(json.dumps(about).encode(), np.uint8)
    described = jax.jit(lambda pixels: detect(pixels) | {"about": jnp.asarray(text)})
    exported = jax.export.export(described, platforms=("cpu", "cuda", "tpu"))(image)
    return bytes(exported.serialize())


def _as_onnx(detect: Detect, image: Any, about: dict[str, Any]) -> bytes:
    from onnx import helper

    from rotdet.inference.onnx_graph import Graph, declared
    from rotdet.inference.onnx_rules import OPSET

    graph, (traced, kinds) = Graph(), jax.make_jaxpr(detect, return_shape=True)(image)
    results = dict(zip(sorted(kinds), graph.add(traced, ["image"]), strict=True))
    names = "corners", "scores", "labels"
    whole = graph.finish(
        [declared("image", image.dtype, image.shape)],
        [declared(n, kinds[n].dtype, ["found", *kinds[n].shape[1:]]) for n in names],
        [graph("Compress", results[name], results["kept"], axis=0) for name in names],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(whole, opset_imports=opsets, producer_name="rotdet")
    helper.set_model_props(model, {"rotdet": json.dumps(about)})
    return model.SerializeToString()


# Each format's writer, and the package that it needs.
_FORMATS = {"onnx": (_as_onnx, "onnx"), "stablehlo": (_as_stablehlo, "flatbuffers")}


def export_model(
    detector: Detector,
    kind: str,
    out: Path,
    *,
    side: int | None = None,
    min_score: float | None = None,
) -> dict[str, Any]:
    """Writes "onnx" or "stablehlo" for one square image, and returns the file's description."""
    if kind not in _FORMATS:
        raise unknown("export format", kind, _FORMATS)
    write, package = _FORMATS[kind]
    if not importlib.util.find_spec(package):
        raise InputError(f"Export to {kind} needs the {package} package: pip install {package}")
    if side is None:
        side = views.usual_side(detector.run.sizing)
    if not 32 <= side <= _LARGEST_SIDE:
        raise InputError(f"--side is {side}; it must be from 32 to {_LARGEST_SIDE}.")
    min_score = detector.min_score if min_score is None else min_score
    about, image = (
        _description(detector, side, min_score),
        jax.ShapeDtypeStruct((side, side, 3), "uint8"),
    )
    try:
        content = write(_detect_function(detector, min_score), image, about)
    except NotImplementedError as error:
        raise InputError(
            f"This model cannot be written as {kind} with "
            f"JAX {jax.__version__}: it uses {error}. Try the other --format."
        ) from None
    Outputs(out.parent, "export", [out.name]).write(out.name, content)
    return about
