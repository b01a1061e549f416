"""Writes a data set in another label format."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from rotdet import console
from rotdet.data.records import Dataset, Sample, require_pixels
from rotdet.errors import InputError
from rotdet.files import escape_name, make_empty_folder
from rotdet.images.rasters import open_image, read_header
from rotdet.labels.formats import coco, dota, icdar, yolo


class _TextFormat(NamedTuple):
    file: str  # Below the split's folder.
    text: Callable[[Sample, Sequence[str]], str]


_TEXT_FORMATS = {
    "dota": _TextFormat("labelTxt/{}.txt", dota.label_text),
    "yolo": _TextFormat("labels/{}.txt", yolo.label_text),
    "icdar": _TextFormat("labels/gt_{}.txt", icdar.label_text),
}


def _copy_image(sample: Sample, folder: Path) -> str:
    """Copies a sample's image, if it has one, and returns its new name."""
    name = escape_name(sample.name)
    if sample.image is None:
        return sample.image_name or f"{name}.png"
    folder.mkdir(parents=True, exist_ok=True)
    if sample.apply_exif or read_header(sample.image)[1] == 1:
        return shutil.copyfile(sample.image, folder / f"{name}{sample.image.suffix}").name
    # Other formats' readers would apply the EXIF rotation that these labels ignore.
    with open_image(sample.image, apply_exif=False) as raster:
        Image.fromarray(raster.read(0, 0, *raster.size).squeeze()).save(folder / f"{name}.png")
    return f"{name}.png"


def _yaml(dataset: Dataset, folders: dict[str, str]) -> str:
    # JSON's strings are YAML's too, so a name of any spelling stays text.
    lines = [f"{split}: {folder}/images" for split, folder in folders.items()]
    if "all" in folders:
        lines = [f"{split}: images" for split in ("train", "val")]
    names = [
        f"  {i}: {json.dumps(name, ensure_ascii=False)}" for i, name in enumerate(dataset.classes)
    ]
    return "\n".join([*lines, "names:", *names, ""])


def _losses(dataset: Dataset, samples: Sequence[Sample], target: str) -> list[str]:
    """What the target format cannot hold of this data."""
    ignored = sum(int(sample.ignore.sum()) for sample in samples)
    used = set(np.concatenate([sample.labels for sample in samples]).tolist())
    unused = [name for label, name in enumerate(dataset.classes) if label not in used]
    rounded = (
        sum(
            int((np.abs(s.corners - s.corners.round()) > 1e-6).any(axis=(1, 2)).sum())
            for s in samples
        )
        if target == "icdar"
        else 0
    )
    renamed = [name for name in dataset.classes if dota.written_name(name) != name]
    lost = {
        f"YOLO has no difficult flag: {ignored} such objects became ordinary ones.": target
        == "yolo"
        and ignored,
        f"ICDAR has whole pixels: {rounded} outlines were rounded.": rounded,
        "ICDAR has no classes: their names became the text, which reads back as one class.": target
        == "icdar"
        and dataset.classes != ("text",),
        "The transcriptions were left out.": target != "icdar" and any(s.texts for s in samples),
        f"Classes with no object were left out: {', '.join(unused)}.": target == "dota" and unused,
        f"DOTA has no separators in names: hyphens replace them in {', '.join(renamed)}.": target
        == "dota"
        and renamed,
        f"Image lists were left out: {', '.join(dataset.lists)}.": dataset.lists.keys()
        - {"trainval"},
    }
    return [message for message, applies in lost.items() if applies]


def convert(dataset: Dataset, target: str, out: Path) -> list[str]:
    """Writes the labels and copies the images. Returns what the format could not hold."""
    everything = dataset.samples
    require_pixels(everything)
    for sample in everything:
        if target == "yolo" and sample.size is None:
            raise InputError(
                f"{sample.label_file}: YOLO needs the size of its image, which is missing."
            )
    make_empty_folder(out)
    folders = {split: "" if split == "all" else split for split in dataset.splits}
    for split, samples in dataset.splits.items():
        folder, files = out / folders[split], []
        layout = _TEXT_FORMATS.get(target)
        (folder / (layout.file if layout else "file")).parent.mkdir(parents=True, exist_ok=True)
        for sample in console.tracked(samples, len(samples), f"Converting {split}"):
            files.append(_copy_image(sample, folder / "images"))
            if layout:
                path = folder / layout.file.format(escape_name(sample.name))
                path.write_text(layout.text(sample, dataset.classes), "utf-8", newline="\n")
        if target == "coco":
            (folder / "annotations.json").write_text(coco.document(samples, files, dataset.classes))
    if target == "yolo":
        (out / "data.yaml").write_text(_yaml(dataset, folders), "utf-8")
    return _losses(dataset, everything, target)
