"""A trained model, ready to run."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, overload

import jax

from rotdet.compilation import use_compilation_cache
from rotdet.data.records import Sample
from rotdet.detectors.stage import Candidates
from rotdet.errors import InputError
from rotdet.images.georeference import pixel_size
from rotdet.images.pixels import RGB, Levels, read_window
from rotdet.images.rasters import ImageSource, Raster, open_image
from rotdet.inference import views
from rotdet.inference.batches import CutOffs, Kept, Runner, on_accelerator, stages_of, usual_limit
from rotdet.inference.choices import Prediction, Scale, ViewOptions
from rotdet.inference.scale_search import FAINTEST_SCORE, Read, search_scale
from rotdet.workdir import Run, open_model

ImageLike = ImageSource | Sample

SCORING_MIN_SCORE = 0.001  # Low enough to trace the whole precision-recall curve.
UNTUNED_MIN_SCORE = 0.3
_MOST_ENLARGED = 8  # Times the scale of training.

T = TypeVar("T")


class _Job(NamedTuple):
    """A view to run, and what was chosen for its image."""

    view: views.View
    progress: float  # The share of the image's views that ends with this one.
    scale: Scale
    levels: Levels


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
        self._runner = Runner(self.network, self._nms_iou)

    @classmethod
    def load(cls, workdir: str | os.PathLike[str]) -> "Detector":
        """A run's latest model, or its best.safetensors. It needs no data and no download."""
        use_compilation_cache()
        run, weights = open_model(workdir)
        return cls(run, jax.device_put(weights.variables), weights.min_score)

    def stages(self, variables: Mapping[str, Any], images: Any) -> Any:
        """The network's raw `Stage`s for a batch of RGB bytes."""
        return stages_of(self.network, variables, images)

    def candidates(self, variables: Mapping[str, Any], images: Any, min_score: Any) -> Candidates:
        """The pure function from a batch of RGB bytes to a fixed number of detections, with NMS."""
        stage = self.stages(variables, images)[-1]
        return stage.detect(usual_limit(images.shape[1:]), min_score, self._nms_iou)

    @overload
    def __call__(self, image: ImageLike, **options: Any) -> Prediction: ...
    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...], **options: Any) -> list[Prediction]: ...
    def __call__(self, image: Any, **options: Any) -> Any:
        """Detections in a path, or an RGB array of (height, width, 3). See `attempts` for options.

        A list of those, or an array of (n, height, width, 3), gives a list.
        """
        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4:
            return list(self.stream(image, **options))
        (found,) = self.stream([image], **options)
        return found

    def stream(self, images: Iterable[ImageLike], **options: Any) -> Iterator[Prediction]:
        """As `attempts`, but an image that cannot be read raises its `InputError`."""
        with contextlib.closing(self.attempts(images, **options)) as results:
            for result in results:
                if isinstance(result, InputError):
                    raise result
                yield result

    def attempts(
        self,
        images: Iterable[ImageLike],
        *,
        min_score: float | None = None,
        scale: float | str = "auto",
        levels: Sequence[float] = (),
        bands: Sequence[int] = (),
        scales: Sequence[float] = (1.0,),
        flip: bool = False,
        on_progress: Callable[[float], None] | None = None,
    ) -> Generator[Prediction | InputError, None, None]:
        """For each image in turn, its detections or the error that kept it from being read.

        Images are read ahead while the network runs, and large ones are tiled.

        Args:
            images: Paths, arrays, Pillow images or a data set's samples.
            min_score: By default, the cut-off chosen on validation data.
            scale: The factor by which images are resized, or "auto", "training" or "search".
            levels: The pixel values that become black and white, once or for each of three bands.
            bands: The one or three bands to use, counted from 1.
            scales: Multiples of the scale, whose detections are pooled.
            flip: Whether to pool those of the mirrored image too.
            on_progress: Called with the number of images done, fractions included.
        """
        saved = self.run.levels.with_bands(bands).with_limits(levels)
        options = ViewOptions(scale, scales, flip, saved)
        lowest = self.min_score if min_score is None else min_score
        # Most candidates pass a cut-off meant for tracing curves, and those are not objects.
        complete = lowest if lowest > SCORING_MIN_SCORE else self.min_score or UNTUNED_MIN_SCORE
        cut_offs = CutOffs(lowest, max(lowest, complete))
        parts: list[views.Placed] = []
        done = 0
        with contextlib.closing(_read_ahead(self._jobs(images, options))) as jobs:
            for job, kept in self._runner.stream(self.variables, jobs, cut_offs):
                progress = 1 if isinstance(job, InputError) else job.progress
                if on_progress:
                    on_progress(done + progress)
                if isinstance(job, InputError):
                    yield job
                else:
                    parts.append(views.to_image(job.view, *kept))
                    if progress < 1:
                        continue
                    found = views.merge(parts, self._nms_iou, quads=kept.shapes.ndim == 3)
                    yield Prediction(*found[:3], self.classes, scale=job.scale, levels=job.levels)
                parts, done = [], done + 1

    def _jobs(
        self, images: Iterable[ImageLike], options: ViewOptions
    ) -> Iterator[tuple[_Job | InputError, RGB | None]]:
        """The views of each image. An error takes the place of those that it prevents."""
        for image in images:
            try:
                yield from self._views_of(image, options)
            except InputError as error:
                # A copy, as the traceback would keep the image's pixels in memory.
                yield InputError(*error.args), None

    def _views_of(self, image: ImageLike, options: ViewOptions) -> Iterator[tuple[_Job, RGB]]:
        sizing = self.run.sizing
        source, exif = (
            (image.picture, image.apply_exif) if isinstance(image, Sample) else (image, True)
        )
        with open_image(source, options.levels.bands, exif) as raster:
            levels = options.levels.for_image(raster)
            # A view and its mirror image share a window.
            read = functools.lru_cache(1)(functools.partial(read_window, raster, levels))
            scale = self._scale_for(options.scale, raster, read, isinstance(image, Sample))
            planned = list(
                views.plan_views(sizing, raster.size, options.scales, options.flip, scale.factor)
            )
            for number, view in enumerate(planned, 1):
                pixels = read(view.tile.window, view.tile.size)[:, :: -1 if view.mirrored else 1]
                job = _Job(view, number / len(planned), scale, levels)
                yield job, views.padded(sizing, pixels, square=on_accelerator())

    def _scale_for(self, asked: float | str, raster: Raster, read: Read, labelled: bool) -> Scale:
        if not isinstance(asked, str):
            return Scale(asked, "set")
        sizing = self.run.sizing
        usual = Scale(sizing.scale_for(raster.size), "training")
        if asked == "auto" and sizing.pixel_sizes and (metres := pixel_size(raster.file)):
            factor = sizing.scale_for_pixel_size(raster.size, metres)
            if factor > _MOST_ENLARGED * usual.factor:
                raise InputError(
                    f"{raster.file}: its pixels are {metres:.3g} m wide, and the model works at "
                    f"{sizing.pixel_sizes[1]:.3g} m, so its objects would not show. "
                    "If the image's georeference is wrong, give --scale search."
                )
            return usual if factor == usual.factor else Scale(factor, "pixel size")
        familiar = sizing.is_familiar(raster.size)
        # Where the model does not say, a data set being scored is taken to be of its own kind.
        if asked == "training" or (
            asked == "auto" and (labelled if familiar is None else familiar)
        ):
            return usual

        def detect(windows: Sequence[RGB]) -> list[Kept]:
            padded = [views.padded(sizing, pixels, square=True) for pixels in windows]
            return self._runner.run(self.variables, padded, CutOffs(FAINTEST_SCORE, math.inf))

        return Scale(search_scale(sizing, raster.size, read, detect), "search")
