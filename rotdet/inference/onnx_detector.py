"""`Detector` for an exported ONNX file. It runs in onnxruntime, and imports no JAX."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rotdet.errors import InputError
from rotdet.images.pixels import RGB
from rotdet.inference import onnx_file
from rotdet.inference.candidates import CutOffs, Kept, suppress_on_host, usual_limit
from rotdet.inference.detector import Detector
from rotdet.workdir import Run


class _Runner:
    """Does the work of `batches.Runner`. NMS runs on the host, so no form of file has a cap."""

    def __init__(self, model: Any, about: dict[str, Any]) -> None:
        self.shape = None if about["any_size"] else (int(about["height"]), int(about["width"]))
        self._batched = about["batch"] is not None
        self._batch = about["batch"] if isinstance(about["batch"], int) else 1
        onnx_file.cut_before_nms(model, about["any_size"])
        self._network = onnx_file.start_session(model, onnx_file.CROWD_SCORE)

    def _run_batch(self, views: Sequence[RGB], cut_offs: CutOffs) -> Iterator[Kept]:
        images = np.zeros((self._batch, *views[0].shape), np.uint8)
        images[: len(views)] = views
        results = self._network(images if self._batched else images[0], cut_offs.complete)
        for view, shapes, scores in zip(views, *results, strict=False):
            yield suppress_on_host(shapes, scores, cut_offs, usual_limit(view.shape))

    def run(self, variables: Any, views: Sequence[RGB], cut_offs: CutOffs) -> list[Kept]:
        return [kept for _, kept in self.stream(variables, enumerate(views), cut_offs)]

    def stream[T](
        self, variables: Any, jobs: Iterator[tuple[T, RGB | None]], cut_offs: CutOffs
    ) -> Iterator[tuple[T, Any]]:
        while group := list(itertools.islice(jobs, self._batch)):
            results = self._run_batch([view for _, view in group if view is not None], cut_offs)
            for tag, view in group:
                yield tag, None if view is None else next(results)


class OnnxDetector(Detector):
    """It finds objects as any `Detector` does, but has no Flax network or variables."""

    def __init__(self, content: bytes, where: str) -> None:
        self._content, self._where = content, where
        damaged = InputError(f"{where}: is damaged or not rotdet's. Export the model again.")
        try:
            model = onnx_file.parse(content)
        except DecodeError:
            raise damaged from None
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if onnx_file.ABOUT_KEY not in metadata:
            raise damaged
        if onnx_file.RUN_KEY not in metadata:
            raise InputError(f"{where}: is from an earlier rotdet. Export the model again.")
        if not onnx_file.is_self_contained(model):
            raise InputError(
                f"{where}: refers to other files or to custom operators, as no file of rotdet's "
                "does. Export the model again."
            )
        self.run = Run.from_json(metadata[onnx_file.RUN_KEY], where)
        self.variables, self.classes = {}, tuple(self.run.classes)
        try:
            about = json.loads(metadata[onnx_file.ABOUT_KEY])
            self.min_score, self._runner = float(about["min_score"]), _Runner(model, about)
        except MemoryError:
            raise
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            raise damaged from error

    @property
    def network(self) -> Any:
        raise InputError(f"{self._where}: an ONNX file only predicts. Give the run's workdir.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._content, self._where), {"min_score": self.min_score}
