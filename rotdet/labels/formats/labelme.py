"""labelme and X-AnyLabeling: one JSON file of shapes beside each image, in pixels."""

import functools
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from rotdet.labels.formats import documents
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    Writer,
    containing,
    edges_outline,
    image_path,
)
from rotdet.labels.formats.documents import group, load_json, numbers, text
from rotdet.labels.formats.leftovers import account_for
from rotdet.labels.formats.shapes import Shape, shapes_of

# Each tool has its own word for a rotated box, and does not open the other's.
_LABELME_BOX, _ANYLABELING_BOX = "oriented_rectangle", "rotation"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_KNOWN = ("label", "points", "shape_type", "flags", "attributes", "kie_linking", "description")


def _outline(kind: str, points: list[float]) -> tuple[list[float], bool]:
    """A shape's outline, and whether it is an upright box."""
    count = len(points) / 2
    if kind == "polygon" or (
        count == 4 and kind in (_LABELME_BOX, _ANYLABELING_BOX, "quadrilateral")
    ):
        return points, False
    if kind == "rectangle" and count == 2:
        (left, right), (top, bottom) = sorted(points[::2]), sorted(points[1::2])
        return edges_outline(left, top, right, bottom), True
    if kind == "rectangle" and count == 4:
        return points, len(set(points[::2])) <= 2
    if kind == "circle" and count == 2:
        x, y, radius = *points[:2], math.dist(points[:2], points[2:])
        return edges_outline(x - radius, y - radius, x + radius, y + radius), True
    raise LabelError(
        f"`shape_type` is {kind[:40]!r}, with {count:g} points. Draw it as a polygon or a box."
    )


def _add(labels: ImageLabels, shape: Any, instances: dict[tuple[str, str], list[float]]) -> None:
    kind, name = text(shape, "shape_type", "polygon").lower(), text(shape, "label")
    if kind in _WITHOUT_AREA:
        labels.file.note(f"skipped a {kind}, which encloses no area.")
        return
    if name == "__ignore__":
        raise LabelError("`label` is __ignore__. Give it a class, and the flag `difficult`.")
    outline, upright = _outline(kind, numbers(shape, "points"))
    fix = "Draw it as a rotated box" if upright else ""
    groups = shape, group(shape, "flags", dict), group(shape, "attributes", dict)
    flags = [account_for(fields, _KNOWN, fix) for fields in groups]
    description = text(shape, "description", "")
    # Polygons of one class and group are the parts of one object.
    if kind == "polygon" and (number := text(shape, "group_id", "")):
        whole = instances.setdefault((name, number), outline)
        if whole is not outline and not len(outline) % 2:
            whole += outline
            return
    ignore, score = any(flags) or description == "###", documents.score(shape)
    labels.add(outline, name, ignore, upright=upright, texts=description, scores=score)


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    content = load_json(file)
    labels = ImageLabels.named_after(file)
    # Pairs of files are often renamed together, which leaves `imagePath` out of date.
    if stated := text(content, "imagePath", ""):
        path = image_path(stated)
        namesake, meant = file.path.with_suffix(path.suffix), file.path.parent / path
        if path.stem != labels.image.stem and os.path.exists(meant) and not namesake.exists():
            labels.image = path
    labels.size = documents.size(content, "imageWidth", "imageHeight")
    instances: dict[tuple[str, str], list[float]] = {}
    for number, shape in enumerate(group(content, "shapes", list, required=True), 1):
        with file.at(None, f"shape {number}"):
            _add(labels, shape, instances)
    yield labels


def _shape(shape: Shape, box_type: str) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "label": shape.name,
        "points": shape.corners,
        "group_id": None,
        "description": shape.text,
        "shape_type": box_type if shape.box else "polygon",
        "flags": {},
        "score": shape.score,
    }
    if shape.upright:
        entry["shape_type"] = "rectangle"
    if box_type == _LABELME_BOX:
        entry["flags"] = {"difficult": shape.ignore}
        entry["points"] = shape.corners[::2] if shape.upright else shape.corners
    else:
        entry["difficult"] = shape.ignore
        if entry["shape_type"] == box_type and shape.box:
            entry["direction"] = math.radians(shape.box[4])
    return entry


def _write(images: Sequence[OutputImage], classes: Sequence[str], box_type: str) -> Files:
    for image in images:
        path, (width, height) = PurePosixPath(image.file), image.size or (None, None)
        content: dict[str, Any] = {
            "version": "6.3.0" if box_type == _LABELME_BOX else "2.5.0",
            "flags": {},
            "shapes": [_shape(shape, box_type) for shape in shapes_of(image, classes)],
            "imagePath": path.name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        yield str(path.with_suffix(".json")), json.dumps(content, ensure_ascii=False)


def _format(box_type: str, *markers: bytes) -> Format:
    write = functools.partial(_write, box_type=box_type)
    writer = Writer(write, keeps=("ignore", "upright", "texts"))
    return Format(".json", containing(b'"shapes"', *markers), _read, writer)


X_ANYLABELING = _format(_ANYLABELING_BOX, b'"rotation"', b'"direction"')
LABELME = _format(_LABELME_BOX, b'"imagepath"')
