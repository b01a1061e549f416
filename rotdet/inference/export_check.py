"""Runs an exported file beside `Detector`, and measures how far they agree."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rotdet import geometry
from rotdet.compilation import use_compilation_cache
from rotdet.data.synthetic import make_scene
from rotdet.inference.batches import Runner
from rotdet.inference.candidates import CutOffs, Kept, suppress_on_host
from rotdet.inference.export_forms import Form

TOLERANCE = 0.1  # Pixels, for each corner.
_SCORE_TOLERANCE = 1e-3  # A share of the score.
_COMPARED = 20  # The best detections in each image.
_SCENE_SIDE = 256


class Agreement(NamedTuple):
    compared: int
    matched: int
    largest_gap: float  # Of the matched, in pixels.

    @property
    def holds(self) -> bool:
        """Rounding may swap two near-equal scores, and NMS then keeps the other box."""
        return self.compared > 0 and self.matched >= 0.9 * self.compared


def probe_images(size: tuple[int, int], count: int) -> np.ndarray:
    """Generated scenes. With noise, no two places in them have the same scores."""
    rng, (height, width) = np.random.default_rng(0), size
    repeats = -(-height // _SCENE_SIDE), -(-width // _SCENE_SIDE), 1
    scenes = np.stack([np.tile(make_scene(rng, _SCENE_SIDE)[0], repeats) for _ in range(count)])
    scenes = scenes[:, :height, :width]
    return np.minimum(scenes, 230) + rng.integers(25, size=scenes.shape, dtype=np.uint8)


def detections_in(outputs: Mapping[str, np.ndarray], cut_offs: CutOffs) -> Iterator[Kept]:
    """Each image's, from the outputs of a file of any form."""
    shapes, scores = outputs.get("boxes", outputs.get("corners")), outputs["scores"]
    assert shapes is not None
    if "labels" not in outputs:
        for each in zip(shapes, scores, strict=True):
            yield suppress_on_host(*each, cut_offs, each[1].size)
        return
    parts = [shapes, scores, outputs["labels"], outputs.get("kept", scores > -1)]
    for *found, kept in zip(*parts, strict=True) if scores.ndim == 2 else [parts]:
        yield Kept(*(part[kept] for part in found))


def _gaps(these: Kept, those: Kept, lowest: float) -> Iterator[float]:
    """For each of `these` from the `lowest` score up, how far off its twin among `those` is."""
    own, other = (x if x.ndim == 3 else geometry.to_corners(x) for x in (these[0], those[0]))
    for corners, score, label in zip(own, these.scores, these.labels, strict=True):
        if score >= lowest:
            alike = (those.labels == label) & (abs(those.scores - score) < _SCORE_TOLERANCE * score)
            yield np.abs(other[alike] - corners).max(axis=(1, 2), initial=0).min(initial=math.inf)


def compare(expected: Sequence[Kept], found: Sequence[Kept], lowest: float) -> Agreement:
    """Both ways. Each side should reach a little below `lowest`."""
    pairs = list(zip(expected, found, strict=True))
    ours = [gap for a, b in pairs for gap in _gaps(a, b, lowest)]
    theirs = [gap for a, b in pairs for gap in _gaps(b, a, lowest)]
    close = [gap for gap in ours if gap <= TOLERANCE]
    invented = sum(not gap <= TOLERANCE for gap in theirs)
    return Agreement(len(ours) + invented, len(close), float(max(close, default=0)))


def _run_onnx(content: bytes, images: np.ndarray, min_score: float) -> dict[str, Any]:
    from rotdet.inference import onnx_file

    model = onnx_file.parse(content)
    results = onnx_file.start_session(model, onnx_file.MIN_SCORE)(images, min_score)
    return dict(zip((output.name for output in model.graph.output), results, strict=True))


def _run_stablehlo(content: bytes, images: np.ndarray, form: Form, low: float) -> dict[str, Any]:
    outputs = jax.device_get(jax.export.deserialize(bytearray(content)).call(images))
    if form.nms:  # Its cut-off cannot be lowered, but the candidates below it are there too.
        for image in np.ndindex(outputs["scores"].shape[:-1]):
            shapes, scores, labels = (outputs[n][image] for n in ("corners", "scores", "labels"))
            again = geometry.nms(shapes, scores, form.run.nms_iou, labels, scores >= low)
            kept = outputs["kept"] = np.array(outputs["kept"])
            kept[image] = np.where(scores >= form.min_score, kept[image], again)
    return outputs


def check(form: Form, kind: str, content: bytes) -> Agreement:
    """The cut-off is lowered until there are detections, whatever the model was trained to find."""
    use_compilation_cache()
    count = 2 if form.batch == "any" else form.batch or 1
    images, nms_iou = probe_images(form.size, min(count, 2)), form.run.nms_iou
    everything = CutOffs(0, form.crowd_score if form.grows_in_crowds() else math.inf, nms_iou)
    runner = Runner(form.run.network("float32"))
    expected = [runner.run(form.variables, [x], everything, alone=True)[0] for x in images]
    if not all(len(kept.scores) for kept in expected):
        return Agreement(0, 0, 0)
    lowest = max(float(kept.scores[:_COMPARED][-1]) for kept in expected)
    low = lowest * (1 - _SCORE_TOLERANCE)
    images = images[0] if form.batch is None else images[np.arange(count) % 2]
    if kind == "onnx":
        outputs = _run_onnx(content, images, low)
    else:
        outputs = _run_stablehlo(content, images, form, low)
    found = list(detections_in(outputs, CutOffs(low, math.inf, nms_iou)))
    return compare([expected[index % 2] for index in range(count)], found, lowest)
