"""Runs a detector over files and folders, and writes what it finds."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL.Image import Image

from rotdet import console
from rotdet.data.records import Detections, unique_names
from rotdet.errors import InputError
from rotdet.files import escape_name, output_files
from rotdet.images.pixels import Levels
from rotdet.images.rasters import IMAGE_SUFFIXES, check_complete, upright_size
from rotdet.inference.detector import SCORING_MIN_SCORE, Detector
from rotdet.labels.discovery import walk
from rotdet.labels.writing import Predicted, file_names, write_detections


class Outcome(NamedTuple):
    images: int
    objects: int
    min_score: float
    unreadable: list[Path]


def _find_images(sources: Sequence[Path], out: Path) -> list[Path]:
    images: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: no such file or folder.")
        found = [source]
        if source.is_dir():
            found = [path for path in walk(source) if path.suffix.lower() in IMAGE_SUFFIXES]
            if out.resolve() != source.resolve() and out.resolve().is_relative_to(source.resolve()):
                found = [path for path in found if not path.resolve().is_relative_to(out.resolve())]
        if not found:
            raise InputError(f"{source}: holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        images |= {path.absolute(): path for path in found}
    return list(images.values())


def predict_files(
    detector: Detector,
    sources: Sequence[Path],
    out: Path,
    *,
    kind: str = "json",
    min_score: float | None = None,
    draw: Callable[[Path, Detections, Levels], Image] | None = None,
    bands: Sequence[int] = (),
    **options: Any,
) -> Outcome:
    """An unreadable image is named and skipped. `options` go to `Detector.stream`."""
    shown_score = detector.min_score if min_score is None else min_score
    if min_score is None:
        # DOTA's files are for AP, which needs the doubtful detections too.
        min_score = SCORING_MIN_SCORE if kind == "dota" else detector.min_score
    paths, sizes = _find_images(sources, out), {}
    for path in paths:
        try:
            check_complete(path)
            sizes[path] = upright_size(path)
        except InputError as error:
            if len(paths) == 1:
                raise
            console.say(f"Skipped {error}")
    nothing = Detections.none(detector.classes)
    named = zip(unique_names(paths), paths, strict=True)
    images = [Predicted(name, nothing, path, sizes[path]) for name, path in named if path in sizes]
    readable = list(sizes)
    pictures = [f"{escape_name(image.name)}.jpg" for image in images] * bool(draw)
    levels = detector.run.levels.with_bands(bands)
    with output_files(out, file_names(images, detector.classes, kind) + pictures):
        with console.counting("Detecting", len(images)) as update:
            options |= {"min_score": min_score, "bands": bands, "on_progress": update}
            for index, found in enumerate(detector.stream(readable, **options)):
                images[index] = images[index]._replace(found=found)
                if draw:
                    shown = found[found.scores >= shown_score]
                    picture = draw(readable[index], shown, levels)
                    picture.save(out / pictures[index], quality=90)
        write_detections(images, detector.classes, kind, out)
    objects = sum(len(image.found) for image in images)
    return Outcome(len(images), objects, min_score, [path for path in paths if path not in sizes])
