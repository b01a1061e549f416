"""COCO: one JSON file of images, categories, and annotations with polygons, masks or boxes."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from rotdet import geometry
from rotdet.labels.formats import documents
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    Writer,
    box_outline,
    edges_outline,
    image_path,
)
from rotdet.labels.formats.documents import group, load_json, numbers, text
from rotdet.labels.formats.leftovers import account_for
from rotdet.labels.formats.shapes import mask_outline, shapes_of

_KNOWN = ("id", "image_id", "category_id", "area", "segmentation", "bbox", "bbox_mode")
_FIX = "Give the corners as `segmentation`"
_XYXY, _XYWH, _XYWHA = 0, 1, 4  # detectron2's values of `bbox_mode`.


def _recognises(files: Sequence[LabelFile]) -> bool:
    keys = (b'"images"', b'"annotations"', b'"categories"')
    return any(sum(key in file.content for key in keys) >= 2 for file in files)


def _unpacked(packed: str) -> list[int]:
    """Run lengths from COCO's text: five bits to a character, each run less the one two before."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - ord("0") for character in packed):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32 or shift > 60:
            value -= (1 << shift) if code & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _segmentation(annotation: Any) -> list[float]:
    """The points of an object's polygons or mask, if it has any."""
    if not isinstance(annotation, dict) or not annotation.get("segmentation"):
        return []
    if not isinstance(mask := annotation["segmentation"], dict):
        return numbers(annotation, "segmentation")
    packed = isinstance(mask.get("counts"), str)
    runs = _unpacked(mask["counts"]) if packed else numbers(mask, "counts")
    if len(size := numbers(mask, "size")) != 2:
        raise LabelError("a mask's `size` is not its height and width. Export it again.")
    return mask_outline(runs, *size).ravel().tolist()  # Its lines are the image's columns.


def outline_of(annotation: Any) -> tuple[list[float], bool]:
    """An object's outline, and whether it is a box without an angle."""
    if outline := _segmentation(annotation):
        return outline, False
    box = numbers(annotation, "bbox")
    mode = documents.number(annotation, "bbox_mode") if "bbox_mode" in annotation else _XYWH
    if (mode, len(box)) == (_XYWHA, 5):  # In degrees, counter-clockwise.
        return box_outline(box[0], box[1], box[2], box[3], -math.radians(box[4])), False
    if (mode, len(box)) == (_XYXY, 4):
        return edges_outline(*box), True
    if (mode, len(box)) != (_XYWH, 4):
        raise LabelError(
            f"`bbox` has {len(box)} numbers, and no `bbox_mode` that says what they are. {_FIX}; "
            'or for cx, cy, w, h and degrees counter-clockwise, add "bbox_mode": 4.'
        )
    # CVAT keeps a box's turn in this attribute.
    degrees = documents.optional_number(_attributes(annotation), "rotation")
    x, y, w, h = box
    outline = box_outline(x + w / 2, y + h / 2, w, h, math.radians(degrees or 0))
    return outline, degrees is None


def _classes(content: Any) -> dict[str, str]:
    """The names of the categories, by id."""
    categories = group(content, "categories", list, required=True)
    try:
        names = {text(item, "id"): text(item, "name") for item in categories}
    except LabelError as error:
        raise LabelError(f"in `categories`, {error}") from None
    if len(names) < len(categories):
        raise LabelError("two categories have the same `id`. Give each its own.")
    # Roboflow lists the project's name as a category, which is only the parent of the others.
    parents = {text(item, "supercategory", "") for item in categories}
    for item in categories:
        key = text(item, "id")
        if item.get("supercategory") == "none" and names[key] in parents:
            annotations = group(content, "annotations", list)
            if not any(text(one, "category_id", "") == key for one in annotations):
                del names[key]
    return names


def _is_slanted(outline: Sequence[float]) -> bool:
    return len(set(outline[::2])) > 2 or len(set(outline[1::2])) > 2


def _attributes(annotation: Any) -> dict[str, Any]:
    """CVAT's fields, or a list of the words that apply."""
    words = annotation.get("attributes")
    if isinstance(words, list) and all(isinstance(word, str) for word in words):
        return dict.fromkeys(words, True)
    return group(annotation, "attributes", dict)


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    content = load_json(file)
    # The official download also has lists of test images, and captions.
    if b'"category_id"' not in file.content and (
        b'"annotations"' not in file.content or b'"caption"' in file.content
    ):
        return
    names = _classes(content)
    classes, images = list(names.values()), {}
    for number, image in enumerate(group(content, "images", list, required=True), 1):
        with file.at(None, f"image {number}"):
            if (key := text(image, "id")) in images:
                raise LabelError("another image has the same `id`. Give each its own.")
            path = image_path(text(image, "file_name"))
            size = documents.size(image, "width", "height")
            images[key] = ImageLabels(file, path, size, classes=classes)
    if len(images) < len(content["images"]):
        return  # Their annotations would only repeat the errors above.
    # Many converters repeat the upright box as a polygon. Only slanted ones prove real outlines.
    outlined, annotations = False, []
    for number, item in enumerate(group(content, "annotations", list, required=True), 1):
        with file.at(None, place := f"annotation {number}"):
            for key, listed in (("image_id", images), ("category_id", names)):
                if text(item, key) not in listed:
                    raise LabelError(f"`{key}` is {text(item, key)[:40]}, which is not listed.")
            outline, upright = outline_of(item)
            has_polygon = bool(item.get("segmentation")) and item["segmentation"] != [[]]
            outlined = outlined or (has_polygon and _is_slanted(outline))
            annotations.append((place, item, outline, upright, has_polygon))
    for place, item, outline, upright, has_polygon in annotations:
        with file.at(None, place):
            fix = "" if has_polygon and outlined else _FIX
            attributes = _attributes(item)
            # CVAT, which always writes attributes, marks every mask as a crowd.
            is_cvat_mask = "attributes" in item and isinstance(item.get("segmentation"), dict)
            known = (*_KNOWN, "attributes", *(["iscrowd"] if is_cvat_mask else []))
            ignore = account_for(item, known, fix)
            ignore |= account_for(attributes, () if has_polygon else ("rotation",), fix)
            images[text(item, "image_id")].add(
                outline,
                names[text(item, "category_id")],
                ignore,
                upright=upright,
                texts=text(item, "text") if isinstance(item.get("text"), str) else None,
                scores=documents.score(item),
            )
    yield from images.values()


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    entries = []
    annotations: list[dict[str, Any]] = []
    for number, image in enumerate(images, 1):
        size = dict(zip(("width", "height"), image.size or (), strict=False))
        entries.append({"id": number, "file_name": image.file.removeprefix("images/"), **size})
        corners = image.objects.corners
        boxes = geometry.bounds(corners)
        boxes[:, 2:] -= boxes[:, :2]
        columns = image.objects.labels + 1, boxes.round(6), geometry.signed_area(corners).round(6)
        rows = zip(shapes_of(image, classes), *(c.tolist() for c in columns), strict=True)
        for shape, category, box, area in rows:
            polygon = [value for corner in shape.corners for value in corner]
            annotation = {
                "id": len(annotations) + 1,
                "image_id": number,
                "category_id": category,
                "segmentation": [] if shape.upright else [polygon],
                "bbox": box,
                "area": area,
                "iscrowd": int(shape.ignore),
                "text": shape.text or None,
                "score": shape.score,
            }
            annotations.append({k: value for k, value in annotation.items() if value is not None})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    content = {"info": {}, "images": entries, "categories": categories, "annotations": annotations}
    yield "annotations.json", json.dumps(content)


_WRITER = Writer(_write, keeps=("ignore", "upright", "texts"))
FORMAT = Format(".json", _recognises, _read, _WRITER, protocol="coco")
