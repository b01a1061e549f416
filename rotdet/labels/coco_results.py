"""COCO's list of results, as detectron2, Ultralytics and others write it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rotdet.labels.formats import coco
from rotdet.labels.formats.base import ImageLabels, LabelError, LabelFile, image_path
from rotdet.labels.formats.documents import group, load_json, number, numbers, text
from rotdet.labels.formats.leftovers import account_for

_KNOWN = ("image_id", "file_name", "category_id", "score", "bbox", "bbox_mode", "segmentation")
# Only this name tells that five numbers end in degrees counter-clockwise: others write radians.
_DETECTRON2_NAME = "coco_instances_results"


def recognises(file: LabelFile) -> bool:
    return b'"image_id"' in file.content or file.content.strip() == b"[]"


def _outline(entry: dict[str, Any], file: LabelFile) -> list[float]:
    if entry.get("poly"):
        return numbers(entry, "poly")
    if file.path.name.startswith(_DETECTRON2_NAME) and len(group(entry, "bbox", list)) == 5:
        entry = {"bbox_mode": 4} | entry
    if not entry.get("segmentation"):
        account_for(entry, _KNOWN, "Give the corners as `poly`")
    return coco.outline_of(entry)[0]


def _names_by_id(label_files: Sequence[Path]) -> tuple[dict[str, str], dict[str, str]]:
    """The images and the categories of the one COCO file among the labels."""
    files = [LabelFile(path) for path in label_files if path.suffix.lower() == ".json"]
    if len(files) != 1 or not coco.FORMAT.recognises(files):
        raise LabelError(
            "names images by the ids of a COCO file. Give that one file as --data, or give each "
            "detection a `file_name`."
        )
    content = load_json(files[0])
    images, categories = (
        {text(item, "id"): text(item, name) for item in group(content, key, list)}
        for key, name in (("images", "file_name"), ("categories", "name"))
    )
    return images, categories


def read(file: LabelFile, label_files: Sequence[Path]) -> tuple[list[ImageLabels], tuple[int, ...]]:
    """Each image's detections, and what the first class's number may be if classes are numbers."""
    entries = load_json(file)
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise LabelError("expected a list of detections, each an object in braces.")
    # Ultralytics gives an image's stem as its id, and a class's place in the list as its category.
    by_place = all(entry.keys() & {"poly", "file_name"} for entry in entries)
    files, categories = ({}, {}) if by_place else _names_by_id(label_files)
    images: dict[str, ImageLabels] = {}
    for place, entry in enumerate(entries, 1):
        with file.at(None, f"detection {place}"):
            image, name = text(entry, "image_id"), text(entry, "category_id")
            if by_place:
                image = text(entry, "file_name", image)
            elif image in files and name in categories:
                image, name = files[image], categories[name]
            else:
                raise LabelError(
                    f"the labels lack the `image_id` {image[:40]} or the `category_id` "
                    f"{name[:40]}. Give the labels that these results belong to, and check --split."
                )
            if image not in images:
                images[image] = ImageLabels(file, image_path(image))
            ignore = account_for(entry, _KNOWN)
            images[image].add(_outline(entry, file), name, ignore, scores=number(entry, "score"))
        file.raise_problems()
    if not by_place:
        return list(images.values()), ()
    # Its releases counted classes from 0 until some time before they began to write `file_name`.
    return list(images.values()), (1,) if entries and "file_name" in entries[0] else (1, 0)
