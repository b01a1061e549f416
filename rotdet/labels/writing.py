"""Writes labels or detections in any format that has a writer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotdet.data.objects import Objects
from rotdet.data.records import Detections
from rotdet.errors import InputError
from rotdet.files import escape_name
from rotdet.images.gdal import with_sidecars
from rotdet.labels.formats import WRITERS
from rotdet.labels.formats.base import Content, Files, OutputImage
from rotdet.outputs import Outputs


class Predicted(NamedTuple):
    name: str
    found: Detections
    image: Path | None = None
    size: tuple[int, int] | None = None


def write_file(out: Outputs, name: str, content: Content) -> None:
    if callable(content):
        with out.writing(name) as draft:
            content(draft)
    else:
        out.write(name, content)


def crs_option(kind: str, crs: str | None) -> dict[str, str]:
    """The keyword arguments that give `crs`, if there is one, to a format's writer."""
    if crs and not WRITERS[kind].takes_crs:
        kinds = ", ".join(name for name, writer in WRITERS.items() if writer.takes_crs)
        raise InputError(f"--crs is for {kinds}, but {kind} is in pixels. Leave it out.")
    return {"crs": crs} if crs else {}


def _output_image(predicted: Predicted, folder: Path) -> OutputImage:
    """An image that already lies in the output folder stays where it is. Others are copied."""
    name, found, image, size = predicted
    file = f"images/{escape_name(name)}{image.suffix if image else '.png'}"
    if image and image.stem == name and (place := image.parent.resolve()).is_relative_to(folder):
        file = (place.relative_to(folder) / image.name).as_posix()
    fronts = np.full(len(found), found.has_fronts)
    objects = Objects(found.corners, found.labels, scores=found.scores, has_front=fronts)
    return OutputImage(name, objects, Path(), image, size, file=file, predicted=True)


def _detection_files(
    predicted: Sequence[Predicted], classes: Sequence[str], kind: str, folder: Path, crs: str | None
) -> Files:
    writer, folder = WRITERS[kind], folder.resolve()
    options = crs_option(kind, crs)
    images = [_output_image(one, folder) for one in predicted]
    if writer.results:
        yield from writer.results(images, classes, **options)
        return
    assert writer.labels is not None
    for image in images:
        if image.image and image.image.parent.resolve() != (folder / image.file).parent:
            yield from with_sidecars(image.image, image.file)
    yield from writer.labels(images, classes, **options)
    if writer.index:
        yield from writer.index({"all": ""}, classes)


def file_names(
    images: Sequence[Predicted],
    classes: Sequence[str],
    kind: str,
    folder: Path,
    crs: str | None = None,
) -> list[str]:
    """The files that `write_detections` would write in `folder`. Raises if it could not."""
    empty = [image._replace(found=image.found[:0]) for image in images]
    return [name for name, _ in _detection_files(empty, classes, kind, folder, crs)]


def write_detections(
    images: Sequence[Predicted],
    classes: Sequence[str],
    kind: str,
    out: Outputs,
    crs: str | None = None,
) -> None:
    """Writes the images' detections, in their order."""
    for name, content in _detection_files(images, classes, kind, out.folder, crs):
        write_file(out, name, content)
