"""The functions that an exported file holds: the network with its decoding, and then NMS."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rotdet import geometry
from rotdet.detectors.head_output import HeadOutput, take_rows
from rotdet.detectors.network import Network
from rotdet.inference.batches import every_candidate, head_outputs_of
from rotdet.inference.candidates import is_crowded, usual_limit
from rotdet.inference.detector import has_fronts
from rotdet.models.layers import plain_convolutions
from rotdet.workdir import Run

LARGEST_TOP_K = 3839  # That TensorRT takes.
_DENSEST = 4  # Pixels for each candidate in a crowded image. A static graph needs some bound.
_OUTPUTS = "boxes", "corners", "scores", "labels", "kept", "headings"  # In an ONNX file's order.


@dataclasses.dataclass(frozen=True)
class _Decoded(HeadOutput):
    """A head whose `logits` are scores already, and whose `outputs` are shapes."""

    anchors: Any = None
    regression: Any = None
    rule: Any = None

    def scores(self) -> jax.Array:
        return self.logits

    def shapes(self, rows: jax.Array, labels: jax.Array) -> jax.Array:
        batch, _, per_anchor, *shape = self.outputs.shape
        flat = self.outputs.reshape(batch, -1, *shape)
        return take_rows(flat, rows * per_anchor + labels if per_anchor > 1 else rows)


def _choose_padded(
    crowded: jax.Array, in_crowd: Callable[[], Any], as_usual: Callable[[], Any]
) -> Any:
    """Only a crowded image pays for more. The usual results are padded to the same length."""

    def pad(part: jax.Array, longer: Any) -> jax.Array:
        spare = len(part), longer.shape[1] - part.shape[1], *part.shape[2:]
        return jnp.concatenate([part, jnp.zeros(spare, part.dtype)], axis=1)

    longer = jax.eval_shape(in_crowd)
    return jax.lax.cond(crowded[0], in_crowd, lambda: jax.tree.map(pad, as_usual(), longer))


class Form(NamedTuple):
    """A model, and the interface that its file is to have."""

    run: Run
    variables: Mapping[str, np.ndarray]
    size: tuple[int, int]  # Height and width.
    batch: int | Literal["any"] | None  # With None, the input is one image without a batch axis.
    nms: bool
    min_score: float
    crowd_score: float  # Candidates from this score up count towards a crowd.

    def input(self, any_size: bool = False) -> jax.ShapeDtypeStruct:
        batch, *size = jax.export.symbolic_shape("batch, 32*rows, 32*columns")
        batches = [] if self.batch is None else [batch if self.batch == "any" else self.batch]
        return jax.ShapeDtypeStruct((*batches, *(size if any_size else self.size), 3), np.uint8)

    def grows_in_crowds(self) -> bool:
        """Whether a crowded image runs again, with more proposals."""
        network = self.run.network("float32")
        return self.batch is None and network.for_crowds() is not network

    def _decode(self, network: Network, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        with plain_convolutions():
            return every_candidate(head_outputs_of(network, self.variables, images)[-1])

    def predict(self, image: jax.Array, crowd_score: Any) -> tuple[jax.Array, jax.Array]:
        """The shapes and the scores of `every_candidate`."""
        network, images = self.run.network("float32"), image[None] if self.batch is None else image
        usual = self._decode(network, images)
        if not self.grows_in_crowds():
            return usual
        crowded = is_crowded(usual[1], usual_limit(self.size), crowd_score)
        roomier = network.for_crowds()
        return _choose_padded(crowded, lambda: self._decode(roomier, images), lambda: usual)

    def finish(self, shapes: jax.Array, scores: jax.Array, min_score: Any) -> dict[str, jax.Array]:
        """The file's outputs, from the results of `predict`."""
        if not self.nms:
            return {"corners" if shapes.ndim == 5 else "boxes": shapes, "scores": scores}

        def best(limit: int) -> Any:
            return _Decoded(scores, shapes).detect(limit, min_score, self.run.nms_iou)

        if self.batch is None:
            limit = usual_limit(self.size)
            most = max(limit, self.size[0] * self.size[1] // _DENSEST)
            crowded = is_crowded(scores, limit, self.crowd_score)
            found = _choose_padded(crowded, lambda: best(most), lambda: best(limit))
        else:
            found = best(LARGEST_TOP_K)
        corners = found.shapes if shapes.ndim == 5 else geometry.to_corners(found.shapes)
        parts = {"corners": corners, "scores": found.scores, "labels": found.labels}
        parts["kept"] = found.kept
        if has_fronts(self.run):
            parts["headings"] = geometry.headings(corners)
        return {name: part[0] if self.batch is None else part for name, part in parts.items()}

    def about(self) -> dict[str, Any]:
        """What a program needs to know to feed the file."""
        sizing, levels, (height, width) = self.run.sizing, self.run.levels, self.size
        return {
            "input": "RGB bytes, channels last: the scaled image at the top left, in `padding`",
            "classes": list(self.run.classes),
            "side": height if height == width else None,
            "height": height,
            "width": width,
            "batch": self.batch,
            "nms": self.nms,
            "heading": has_fronts(self.run),
            "nms_iou": self.run.nms_iou,
            "min_score": self.min_score,
            # The scale is image_size / max(longest side, fit_from), or `scale` if fit_from is null.
            "image_size": sizing.image_size,
            "fit_from": sizing.fit_range[0] if sizing.fit_range else None,
            "scale": sizing.scale,
            "short_side": sizing.short_side or None,  # If set, a fitted image is stretched to it.
            "short_limit": sizing.short_limit or None,
            "padding": list(sizing.padding),
            "pixel_size": sizing.pixel_sizes[1] if sizing.pixel_sizes else None,
            "levels": {"bands": levels.bands, "low": levels.low, "high": levels.high},
        }


def as_stablehlo(form: Form) -> bytes:
    text, score = np.frombuffer(json.dumps(form.about()).encode(), np.uint8), form.min_score

    def detect(image: jax.Array) -> dict[str, jax.Array]:
        return form.finish(*form.predict(image, form.crowd_score), score) | {
            "about": jnp.asarray(text)
        }

    exported = jax.export.export(jax.jit(detect), platforms=("cpu", "cuda", "tpu"))(form.input())
    return bytes(exported.serialize())


def as_onnx(form: Form) -> bytes:
    # The input is declared with one size, so runtimes optimise for it. If the network inside works
    # at any size, `Detector` can show it the very views that it shows the workdir's model.
    if form.batch is None and not any(length % 32 for length in form.size):
        try:
            return _as_onnx(form, any_size=True)
        except (jax.errors.InconclusiveDimensionOperation, TypeError, NotImplementedError):
            pass  # Such as rsdet2, whose number of proposals follows the size.
    return _as_onnx(form, any_size=False)


def _as_onnx(form: Form, any_size: bool) -> bytes:
    from onnx import helper

    from rotdet.inference import onnx_file
    from rotdet.inference.onnx_graph import Graph, declared
    from rotdet.inference.onnx_rules import OPSET

    graph, image, score = Graph(), form.input(), np.float32(form.min_score)
    traced_image = form.input(any_size) if any_size else image
    graph.measure("image", traced_image.shape)
    network = jax.make_jaxpr(form.predict)(traced_image, score)
    crowd_score = graph.constant(onnx_file.CROWD_SCORE, np.float32(form.crowd_score))
    shapes, scores = graph.add(network, ["image", crowd_score])
    between = graph.named(onnx_file.ALL_SHAPES, shapes), graph.named(onnx_file.ALL_SCORES, scores)

    given = jax.eval_shape(form.predict, image, score) if any_size else network.out_avals
    ending, kinds = jax.make_jaxpr(form.finish, return_shape=True)(*given, score)
    results = graph.add(ending, [*between, graph.constant(onnx_file.MIN_SCORE, score)])
    values = dict(zip(kinds, results, strict=True))
    names = [name for name in _OUTPUTS if name in kinds]
    lengths = {name: kinds[name].shape for name in names}
    if form.batch is None:
        names.remove("kept")
        values = {n: graph("Compress", values[n], values["kept"], axis=0) for n in names}
        lengths = {name: ("found", *shape[1:]) for name, shape in lengths.items()}
    whole = graph.finish(
        [declared("image", image.dtype, image.shape)],
        [declared(name, kinds[name].dtype, lengths[name]) for name in names],
        [values[name] for name in names],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(whole, opset_imports=opsets, producer_name="rotdet")
    about, run = json.dumps(form.about() | {"any_size": any_size}), form.run.for_sharing().as_json()
    helper.set_model_props(model, {onnx_file.ABOUT_KEY: about, onnx_file.RUN_KEY: run})
    return model.SerializeToString()
