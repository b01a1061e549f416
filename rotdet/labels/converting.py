"""Writes a data set in another label format."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotdet import console
from rotdet.data.objects import Objects
from rotdet.data.records import Dataset, Sample, require_pixels
from rotdet.errors import InputError, unknown
from rotdet.files import escape_name
from rotdet.images.gdal import with_sidecars
from rotdet.images.rasters import open_image, read_header
from rotdet.labels.formats import WRITERS
from rotdet.labels.formats.base import Content, Files, OutputImage, Writer
from rotdet.labels.reading import PathLike, read_dataset
from rotdet.labels.summary import say_problems
from rotdet.labels.writing import crs_option, write_file
from rotdet.outputs import Outputs
from rotdet.tables import html_element

TARGETS = tuple(name for name, writer in WRITERS.items() if writer.labels)

# What happens to objects that use a field of `Objects` which the target format lacks.
_LOSSES = {
    "ignore": "{target} has no difficult flag: {count} such objects became ordinary ones.",
    "upright": "{target} cannot say that {count} boxes were labelled without an angle.",
    "texts": "{target} has no transcriptions: {count} were left out.",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Conversion:
    """What `rotdet.convert` wrote. It can stand for its folder wherever a path is taken."""

    path: Path
    format: str
    images: int
    objects: int
    notes: list[str]  # What the format could not hold.

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        what = f"{self.objects} objects of {self.images} images"
        return console.printable(f"Wrote {what} to {self.path} as {self.format}.")

    def _repr_html_(self) -> str:
        return "".join(html_element("div", line) for line in (repr(self), *self.notes))


def _save_unrotated(image: Path, destination: Path) -> None:
    from PIL import Image

    with open_image(image, apply_exif=False) as raster:
        Image.fromarray(raster.read(0, 0, *raster.size).squeeze()).save(destination)


def _image_copy(sample: Sample) -> tuple[str, Content | None]:
    """The name and content of a sample's image in the output."""
    name = escape_name(sample.name)
    if sample.image is None:
        return f"{name}{Path(sample.image_name).suffix or '.png'}", None
    if sample.apply_exif or read_header(sample.image)[1] == 1:
        return f"{name}{sample.image.suffix}", sample.image
    # Other formats' readers would apply the EXIF rotation that these labels ignore.
    return f"{name}.png", functools.partial(_save_unrotated, sample.image)


def _files(dataset: Dataset, writer: Writer, **options: Any) -> Files:
    assert writer.labels is not None
    folders = {
        split: "" if split == "all" else f"{escape_name(split)}/" for split in dataset.splits
    }
    for split, folder in folders.items():
        images = []
        for sample in dataset.splits[split]:
            name, copy = _image_copy(sample)
            images.append(OutputImage(**vars(sample), folder=folder, file=f"images/{name}"))
            if isinstance(copy, Path):
                yield from with_sidecars(copy, f"{folder}images/{name}")
            elif copy:
                yield f"{folder}images/{name}", copy
        for name, content in writer.labels(images, dataset.classes, **options):
            yield folder + name, content
    if writer.index:
        yield from writer.index(folders, dataset.classes)


def _losses(dataset: Dataset, target: str) -> Iterator[str]:
    """What the target format cannot hold of this data."""
    writer = WRITERS[target]
    objects = Objects.joined([Objects.none(), *(sample.objects for sample in dataset.samples)])
    for field, message in _LOSSES.items():
        if field not in writer.keeps and (count := vars(objects)[field].astype(bool).sum()):
            yield message.format(target=target, count=count)
    if 0 < (frontless := np.sum(~objects.has_front & ~objects.upright)) < objects.has_front.sum():
        yield f"{frontless} objects have no front, but their first edge will now pass for one."
    yield from writer.losses(objects, dataset.classes)
    if target == "csv" and (empty := sum(not len(sample.labels) for sample in dataset.samples)):
        yield f"csv has a row for each object, so {empty} background images now look unlabelled."
    if dataset.lists.keys() - {"trainval"}:
        yield f"Image lists were left out: {', '.join(dataset.lists)}."


def convert(
    data: PathLike | Sequence[PathLike] | Dataset,
    to: str,
    out: PathLike,
    *,
    crs: str | None = None,
    data_format: str | None = None,
) -> Conversion:
    """Writes the labels in another format and copies the images, as `rotdet convert` does.

    Args:
        data: What `read_dataset` takes, or what it returns.
        to: A format, such as "dota", "yolo" or "coco".
        out: A new folder.
        crs: For map formats: "scene" for each image's own, or one such as "EPSG:32633".
        data_format: The data's format, where it should not be recognised.
    """
    if to not in TARGETS:
        raise unknown("format", to, TARGETS)
    writer, folder = WRITERS[to], Path(out).expanduser()
    if isinstance(data, Dataset):
        dataset = data
    else:
        dataset = read_dataset(data, data_format)
        say_problems(dataset)
    require_pixels(dataset.samples)
    for sample in dataset.samples:
        if writer.needs_size and sample.size is None:
            raise InputError(
                f"{sample.label_file}: {to} needs the size of its image, which is missing. "
                "Add the image, or choose a format in pixels, such as dota or coco."
            )
    files = dict(_files(dataset, writer, **crs_option(to, crs)))
    outputs = Outputs(folder, "convert", files, alone=True)
    for name, content in console.tracked(files.items(), len(files), "Converting"):
        write_file(outputs, name, content)
    notes, samples = list(_losses(dataset, to)), dataset.samples
    for note in notes:
        console.say(f"Note: {note}")
    return Conversion(folder, to, len(samples), sum(len(s.labels) for s in samples), notes)
