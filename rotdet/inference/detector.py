"""A trained model, ready to run."""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, overload

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from rotdet.compilation import use_compilation_cache
from rotdet.data.records import Detections, Sample
from rotdet.detectors.stage import Candidates
from rotdet.errors import InputError
from rotdet.images.pixels import read_window
from rotdet.images.rasters import ImageSource, open_image
from rotdet.inference import views
from rotdet.workdir import Run, open_model

ImageLike = ImageSource | Sample

SCORING_MIN_SCORE = 0.001  # Low enough to trace the whole precision-recall curve.
UNTUNED_MIN_SCORE = 0.3
_PIXELS_PER_CANDIDATE = 128
_SMALL_VIEW = 640**2

T = TypeVar("T")


class _Job(NamedTuple):
    """A view to run, and its place among the views of its image."""

    view: views.View
    pixels: np.ndarray
    number: int
    total: int


def _read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """`items`, each made on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        try:
            coming = pool.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = pool.submit(next, items, None)
                yield item
        finally:
            # GDAL's settings belong to the thread that opened the file.
            pool.submit(getattr(items, "close", lambda: None))


class Detector:
    """Finds objects in images. `Detector.load(workdir)(image)` gives `Detections`."""

    def __init__(
        self,
        run: Run,
        variables: Mapping[str, Any],
        min_score: float | None = None,
        dtype: str | None = None,
    ) -> None:
        self.run = run
        self.variables = variables
        self.classes = tuple(run.classes)
        self.min_score = UNTUNED_MIN_SCORE if min_score is None else min_score
        self.network = run.network(dtype)
        self._nms_iou = run.nms_iou
        self._compiled = jax.jit(self.candidates)

    @classmethod
    def load(cls, workdir: str | os.PathLike[str]) -> "Detector":
        """A run's latest model, or its best.safetensors. It needs no data and no download."""
        use_compilation_cache()
        run, weights = open_model(workdir)
        return cls(run, jax.device_put(weights.variables), weights.min_score)

    def stages(self, variables: Mapping[str, Any], images: Any) -> Any:
        """The network's raw `Stage`s for a batch of RGB bytes."""
        return self.network.apply(unflatten_dict(variables, sep="/"), images)

    def candidates(self, variables: Mapping[str, Any], images: Any, min_score: Any) -> Candidates:
        """The pure function from a batch of RGB bytes to detections, NMS included."""
        limit = max(256, images.shape[1] * images.shape[2] // _PIXELS_PER_CANDIDATE)
        return self.stages(variables, images)[-1].detect(limit, min_score, self._nms_iou)

    @overload
    def __call__(self, image: ImageLike, **options: Any) -> Detections: ...
    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...], **options: Any) -> list[Detections]: ...
    def __call__(self, image: Any, **options: Any) -> Any:
        """Detections in a path, or an RGB array of (height, width, 3). See `stream` for options.

        A list of those, or an array of (n, height, width, 3), gives a list.
        """
        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4:
            return list(self.stream(image, **options))
        (found,) = self.stream([image], **options)
        return found

    def stream(
        self,
        images: Iterable[ImageLike],
        *,
        min_score: float | None = None,
        scales: Sequence[float] = (1.0,),
        flip: bool = False,
        bands: Sequence[int] = (),
        on_progress: Callable[[float], None] | None = None,
    ) -> Iterator[Detections]:
        """Detections in each image, reading ahead while the network runs. Large ones are tiled.

        `min_score` defaults to the cut-off chosen on validation data. `scales` (relative to the
        training scale) and `flip` add test-time views. `on_progress` gets the images done so far.
        """
        if not scales or not all(0 < scale <= 8 for scale in scales):
            raise InputError(f"Scales must be above 0 and at most 8; got {list(scales)}.")
        cut_off = np.float32(self.min_score if min_score is None else min_score)
        jobs = _read_ahead(self._jobs(images, scales, flip, bands))
        sightings, done = [], 0
        with contextlib.closing(jobs):
            for job, shapes, scores, labels in self._run(jobs, cut_off):
                sightings.append(views.to_image(job.view, shapes, scores, labels))
                if on_progress:
                    on_progress(done + job.number / job.total)
                if job.number == job.total:
                    found = views.merge(sightings, self._nms_iou, quads=shapes.ndim == 3)
                    yield Detections(found.corners, found.scores, found.labels, self.classes)
                    sightings, done = [], done + 1

    def _jobs(
        self, images: Iterable[ImageLike], scales: Sequence[float], flip: bool, bands: Sequence[int]
    ) -> Iterator[_Job]:
        saved = self.run.levels.with_bands(bands)
        for image in images:
            source, exif = (
                (image.picture, image.apply_exif) if isinstance(image, Sample) else (image, True)
            )
            with open_image(source, saved.bands, exif) as raster:
                levels = saved
                if not isinstance(source, str | os.PathLike):
                    levels = saved.for_array(raster.read(0, 0, *raster.size))
                levels = levels.for_image(raster)
                read = functools.lru_cache(1)(functools.partial(read_window, raster, levels))
                planned = list(views.plan_views(self.run.sizing, raster.size, scales, flip))
                for number, view in enumerate(planned, 1):
                    pixels = read(view.tile.window, view.tile.size)
                    height, width, _ = pixels.shape
                    padded = np.zeros(
                        (*views.padded_shape(self.run.sizing, view.tile.size), 3), np.uint8
                    )
                    padded[:height, :width] = pixels[:, ::-1] if view.mirrored else pixels
                    yield _Job(view, padded, number, len(planned))

    def _run_group(self, group: list[_Job], size: int, min_score: np.float32) -> list[Any]:
        images = np.zeros((size if len(group) > 1 else 1, *group[0].pixels.shape), np.uint8)
        images[: len(group)] = [job.pixels for job in group]
        found = jax.device_get(self._compiled(self.variables, images, min_score))
        return [
            (job, shapes[kept], scores[kept], labels[kept])
            for job, shapes, scores, labels, kept in zip(group, *found, strict=False)
        ]

    def _run(self, jobs: Iterator[_Job], min_score: np.float32) -> Iterator[tuple[Any, ...]]:
        """Each job with the shapes, scores and labels that NMS kept."""
        size = 1 if jax.default_backend() == "cpu" else 8
        running: collections.deque[Future] = collections.deque()
        # Two at a time: one alone leaves an accelerator waiting, and a CPU's cores half idle.
        with ThreadPoolExecutor(2) as pool:
            for shape, alike in itertools.groupby(jobs, key=lambda job: job.pixels.shape):
                # A large view fills a CPU by itself, and a second would double the memory.
                ahead = 0 if size == 1 and shape[0] * shape[1] > _SMALL_VIEW else 2
                while group := list(itertools.islice(alike, size)):
                    running.append(pool.submit(self._run_group, group, size, min_score))
                    while len(running) > ahead:
                        yield from running.popleft().result()
            for result in running:
                yield from result.result()
