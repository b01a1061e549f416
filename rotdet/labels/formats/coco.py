"""COCO: one JSON file of images, categories, and annotations with polygons or boxes."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rotdet import geometry
from rotdet.data.records import Sample
from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile, box_outline


def _recognises(files: Sequence[LabelFile]) -> bool:
    keys = (b'"images"', b'"annotations"', b'"categories"')
    return any(sum(key in file.content for key in keys) >= 2 for file in files)


def load_json(file: LabelFile) -> Any:
    try:
        return json.loads(file.text)
    except json.JSONDecodeError as error:
        raise LabelError(f"is not valid JSON ({error.msg}).", error.lineno) from None
    except RecursionError:
        raise LabelError("is nested too deeply to be a label file.") from None


def _outline(annotation: dict[str, Any]) -> list[float]:
    parts = annotation.get("segmentation")
    if isinstance(parts, list) and any(parts):
        nested = isinstance(parts[0], list)
        return [float(value) for part in (parts if nested else [parts]) for value in part]
    if len(annotation["bbox"]) != 4:
        raise ValueError("bbox is not x, y, w, h, and the unit of an angle there is unknown")
    x, y, w, h = map(float, annotation["bbox"])
    # CVAT's COCO export keeps a box's turn in this attribute.
    degrees = float((annotation.get("attributes") or {}).get("rotation", 0))
    return box_outline(x + w / 2, y + h / 2, w, h, math.radians(degrees))


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    content = load_json(file)
    where = "the file"
    try:
        names = {str(item["id"]): str(item["name"]).strip() for item in content["categories"]}
        classes, sheets = list(names.values()), {}
        for image in content["images"]:
            where = f"image {image['id']}"
            if str(image["id"]) in sheets:
                raise ValueError("another image has the same id")
            size = int(image.get("width") or 0), int(image.get("height") or 0)
            name = Path(image["file_name"].replace("\\", "/"))
            sheets[str(image["id"])] = ImageLabels(
                file, name, size if all(size) else None, classes=classes
            )
        where = "the file"
        for index, item in enumerate(content["annotations"]):
            where = f"annotation {item.get('id', index)}"
            ignore = any(int(item.get(key) or 0) for key in ("iscrowd", "ignore"))
            name_of_class = names[str(item["category_id"])]
            sheets[str(item["image_id"])].add(_outline(item), name_of_class, ignore)
    except KeyError as error:
        raise LabelError(f"{where} needs the key or id {error}, which is missing.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise LabelError(f"{where} is not valid COCO: {error}") from None
    yield from sheets.values()


def document(samples: Sequence[Sample], files: Sequence[str], classes: Sequence[str]) -> str:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, (sample, name) in enumerate(zip(samples, files, strict=True), 1):
        size = dict(zip(("width", "height"), sample.size or (), strict=False))
        images.append({"id": number, "file_name": name, **size})
        extent = geometry.bounds(sample.corners)
        extent[:, 2:] -= extent[:, :2]
        columns = {
            "category_id": sample.labels + 1,
            "segmentation": sample.corners.reshape(-1, 1, 8).round(6),
            "bbox": extent.round(6),
            "area": geometry.signed_area(sample.corners).round(6),
            "iscrowd": sample.ignore.astype(int),
        }
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            fields = dict(zip(columns, row, strict=True))
            annotations.append({"id": len(annotations) + 1, "image_id": number, **fields})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


FORMAT = Format(".json", _recognises, _read, protocol="coco")
