"""A trained model, ready to run."""

import contextlib
import functools
import importlib.util
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from etils import epath

from rotdet.data.records import Sample, class_numbers
from rotdet.errors import InputError
from rotdet.images.georeference import pixel_size
from rotdet.images.pixels import RGB, Levels, read_window
from rotdet.images.rasters import ImageSource, Raster, open_image
from rotdet.inference import views
from rotdet.inference.candidates import CutOffs, Kept, usual_limit
from rotdet.inference.choices import Prediction, Scale, ViewOptions
from rotdet.inference.reading import read_ahead, read_together
from rotdet.inference.scale_search import FAINTEST_SCORE, Read, search_scale
from rotdet.inference.sources import is_folder, with_folders_opened
from rotdet.workdir import Run, open_model

ImageLike = ImageSource | Sample

SCORING_MIN_SCORE = 0.001  # Low enough to trace the whole precision-recall curve.
UNTUNED_MIN_SCORE = 0.3
_MOST_ENLARGED = 8  # Times the scale of training.
_MOST_READERS = 8


class _Job(NamedTuple):
    """A view to run, and what was chosen for its image."""

    view: views.View
    progress: float  # The share of the image's views that ends with this one.
    scale: Scale
    levels: Levels
    path: Path | None


def complete_from(lowest: float, own_cut_off: float | None) -> float:
    """The score from which nothing may be left out, when those from `lowest` up are asked for."""
    # Most candidates pass a cut-off meant for tracing curves, and those are not objects.
    return lowest if lowest > SCORING_MIN_SCORE else max(lowest, own_cut_off or UNTUNED_MIN_SCORE)


def has_fronts(run: Run) -> bool:
    return bool(run.settings.model.options.get("heading"))


def is_onnx(model: str | os.PathLike[str]) -> bool:
    return os.fspath(model).lower().endswith(".onnx") and not os.path.isdir(model)


def require_packages(packages: Iterable[str], purpose: str) -> None:
    if missing := " and ".join(name for name in packages if not importlib.util.find_spec(name)):
        raise InputError(f'{purpose} needs {missing}: pip install "rotdet[export]"')


class Detector:
    """Finds objects in images. `Detector.load(workdir)(image)` gives `Detections`."""

    _readers = 1  # Threads. On a CPU, more would only take cores from the network.

    def __init__(
        self,
        run: Run,
        variables: Mapping[str, Any],
        min_score: float | None = None,
        dtype: str | None = None,
    ) -> None:
        # Here and below: an ONNX file needs no JAX.
        from rotdet.inference.batches import Runner, on_accelerator

        self.run = run
        self.variables = variables
        self.classes = tuple(run.classes)
        self.min_score = UNTUNED_MIN_SCORE if min_score is None else min_score
        self._dtype = dtype
        self._runner: Any = Runner(self.network)
        if on_accelerator():
            self._readers = min(_MOST_READERS, os.cpu_count() or 1)

    @functools.cached_property
    def network(self) -> Any:
        """The Flax module."""
        return self.run.network(self._dtype)

    @property
    def has_fronts(self) -> bool:
        """Whether it was trained with `model.heading`, so that its detections have `headings`."""
        return has_fronts(self.run)

    @classmethod
    def load(cls, workdir: str | os.PathLike[str]) -> "Detector":
        """A workdir's latest model, a .safetensors or .onnx file, or "hf:OWNER/NAME"."""
        if is_onnx(workdir):
            require_packages(["onnx", "onnxruntime"], "An ONNX model")
            from rotdet.inference.onnx_detector import OnnxDetector

            if not (path := epath.Path(workdir).expanduser()).is_file():
                raise InputError(f"{path}: no such file.")
            return OnnxDetector(path.read_bytes(), str(path))
        run, weights = open_model(workdir)
        return cls._on_device(run, weights.variables, weights.min_score)

    @classmethod
    def _on_device(cls, run: Run, variables: Mapping[str, Any], *options: Any) -> "Detector":
        import jax

        from rotdet.compilation import use_compilation_cache

        use_compilation_cache()
        return cls(run, jax.device_put(variables), *options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled programs stay behind."""
        variables = {name: np.asarray(value) for name, value in self.variables.items()}
        return self._on_device, (self.run, variables, self.min_score, self._dtype)

    def head_outputs(self, variables: Mapping[str, Any], images: Any) -> Any:
        """The network's raw `HeadOutput`s for a batch of RGB bytes."""
        from rotdet.inference.batches import head_outputs_of

        return head_outputs_of(self.network, variables, images)

    def candidates(self, variables: Mapping[str, Any], images: Any, min_score: Any) -> Any:
        """The pure function from a batch of RGB bytes to a fixed number of detections, with NMS."""
        head = self.head_outputs(variables, images)[-1]
        return head.detect(usual_limit(images.shape[1:]), min_score, self.run.nms_iou)

    @overload
    def __call__(self, image: ImageLike, **options: Any) -> Prediction: ...
    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...], **options: Any) -> list[Prediction]: ...
    def __call__(self, image: Any, **options: Any) -> Any:
        """Detections in a path, or an RGB array of (height, width, 3). See `attempts` for options.

        A list of those, a folder, or an array of (n, height, width, 3) gives a list.
        """
        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4 or is_folder(image):
            return list(self.stream(image, **options))
        (found,) = self.stream([image], **options)
        return found

    def stream(self, images: Iterable[ImageLike], **options: Any) -> Generator[Prediction]:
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
        nms_iou: float | None = None,
        classes: Sequence[str | int] | None = None,
        scale: float | str = "auto",
        levels: Sequence[float] = (),
        bands: Sequence[int] = (),
        scales: Sequence[float] = (1.0,),
        flip: bool = False,
        on_progress: Callable[[float], None] | None = None,
    ) -> Generator[Prediction | InputError]:
        """For each image in turn, its detections or the error that kept it from being read.

        Images are read ahead while the network runs, and large ones are tiled.

        Args:
            images: Files, folders, arrays, Pillow images or a data set's samples.
            min_score: By default, the cut-off chosen on validation data.
            nms_iou: The overlap above which the worse of two boxes goes; by default the model's.
            classes: The names or numbers of the only classes to report.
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
        class_nms = self.run.class_nms if nms_iou is None else {}
        nms_iou = self.run.nms_iou if nms_iou is None else nms_iou
        if not 0 <= nms_iou <= 1:
            raise InputError(f"The NMS threshold must be from 0 to 1; got {nms_iou}.")
        wanted = None if classes is None else class_numbers(classes, self.classes)
        cut_offs = CutOffs(lowest, complete_from(lowest, self.min_score), nms_iou)
        parts: list[views.Placed] = []
        done, fronts = 0, self.has_fronts
        with contextlib.closing(read_ahead(self._jobs(images, options))) as jobs:
            for job, kept in self._runner.stream(self.variables, jobs, cut_offs):
                progress = 1 if isinstance(job, InputError) else job.progress
                if on_progress:
                    on_progress(done + progress)
                if isinstance(job, InputError):
                    yield job
                else:
                    parts.append(
                        views.to_image(job.view, kept.shapes, kept.scores, kept.labels, fronts)
                    )
                    if progress < 1:
                        continue
                    found = views.merge(parts, nms_iou, kept.shapes.ndim == 3, class_nms)
                    if fronts and flip:
                        # Every second view is mirrored, and mirrored text seems to be upside down.
                        found = views.with_fronts_of(found, parts[::2])
                    about: dict[str, Any] = {"scale": job.scale, "levels": job.levels}
                    about |= {"path": job.path, "has_fronts": fronts}
                    yield Prediction(*found[:3], self.classes, **about).filter(wanted)
                parts, done = [], done + 1

    def _jobs(
        self, images: Iterable[ImageLike], options: ViewOptions
    ) -> Iterator[tuple[_Job | InputError, RGB | None]]:
        """The views of each image. An error takes the place of those that it prevents."""

        def of_one(image: ImageLike) -> Iterator[tuple[_Job | InputError, RGB | None]]:
            try:
                yield from self._views_of(image, options)
            except InputError as error:
                # A copy, as the traceback would keep the image's pixels in memory.
                yield InputError(*error.args), None

        # An array may not wait, as a caller such as a camera may fill it again with the next image.
        sources = with_folders_opened(images)
        groups = ((of_one(x), isinstance(x, str | os.PathLike | Sample)) for x in sources)
        return read_together(groups, self._readers)

    def _views_of(self, image: ImageLike, options: ViewOptions) -> Iterator[tuple[_Job, RGB]]:
        sizing, shape = self.run.sizing, self._runner.shape
        source, exif = (
            (image.picture, image.apply_exif) if isinstance(image, Sample) else (image, True)
        )
        with open_image(source, options.levels.bands, exif) as raster:
            levels = options.levels.for_image(raster)
            # A view and its mirror image share a window.
            read = functools.lru_cache(1)(functools.partial(read_window, raster, levels))
            scale = self._scale_for(options.scale, raster, read, isinstance(image, Sample))
            shown = options.scales, options.flip, scale.factor, shape
            planned = list(views.plan_views(sizing, raster.size, *shown))
            path = Path(source) if isinstance(source, str | os.PathLike) else None
            for number, view in enumerate(planned, 1):
                pixels = read(view.tile.window, view.tile.size)[:, :: -1 if view.mirrored else 1]
                job = _Job(view, number / len(planned), scale, levels, path)
                yield job, views.padded(sizing, pixels, False, shape)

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

        shape, cut_offs = self._runner.shape, CutOffs(FAINTEST_SCORE, math.inf, self.run.nms_iou)

        def detect(windows: Sequence[RGB]) -> list[Kept]:
            padded = [views.padded(sizing, pixels, True, shape) for pixels in windows]
            return self._runner.run(self.variables, padded, cut_offs)

        largest_side = min(shape or [math.inf])
        return Scale(search_scale(sizing, raster.size, read, detect, largest_side), "search")
