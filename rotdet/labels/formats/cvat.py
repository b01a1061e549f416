"""CVAT for images or video: one XML file, with boxes turned clockwise in degrees, and polygons."""

import bisect
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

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
    containing,
    edges_outline,
    image_path,
)
from rotdet.labels.formats.leftovers import account_for
from rotdet.labels.formats.markup import fields_of, line_of, numbers_of, parse, size_of, text_of
from rotdet.labels.formats.rows import numbers
from rotdet.labels.formats.shapes import Shape, mask_outline, shapes_of

_KNOWN = ("attribute", "rotation", "points", "rle", "cx", "cy", "outside")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# The attributes that rotdet writes, with CVAT's input type and default for each.
_ATTRIBUTES = {"difficult": ("checkbox", "false"), "text": ("text", ""), "score": ("text", "")}


def _listed(shape: Element, name: str) -> list[float]:
    fields = re.split(r"[,;]", text_of(shape, name))
    return numbers(fields, len(fields), f'{name}="1,2..."')


def _outline(shape: Element, degrees: float) -> list[float]:
    if shape.tag == "polygon":
        return _listed(shape, "points")
    if shape.tag == "mask":
        left, top, width, height = numbers_of(shape, "left", "top", "width", "height")
        down, along = mask_outline(_listed(shape, "rle"), width, height).T
        return [value for point in zip(along + left, down + top, strict=True) for value in point]
    if shape.tag == "ellipse":
        cx, cy, rx, ry = numbers_of(shape, "cx", "cy", "rx", "ry")
        return box_outline(cx, cy, 2 * rx, 2 * ry, math.radians(degrees))
    if shape.tag != "box":
        raise LabelError(f"a <{shape.tag}> has no one outline. Draw it as a box or a polygon.")
    return edges_outline(*numbers_of(shape, "xtl", "ytl", "xbr", "ybr"), degrees=degrees)


def _add(labels: ImageLabels, shape: Element, name: str) -> None:
    with labels.file.at(line_of(shape)):
        if shape.tag in ("points", "polyline"):
            labels.file.note(f"skipped a <{shape.tag}>, which encloses no area.")
        elif shape.tag != "tag" and shape.get("outside") != "1":
            (degrees,) = numbers_of(shape, "rotation") if "rotation" in shape.attrib else (0,)
            attributes = {
                item.get("name", "").lower(): (item.text or "").strip()
                for item in shape.iterfind("attribute")
            }
            unturned = shape.tag in ("box", "ellipse") and not degrees
            fix = "Turn the box with CVAT's rotation handle" if unturned else ""
            labels.add(
                _outline(shape, degrees),
                name,
                account_for(fields_of(shape), _KNOWN, fix) | account_for(attributes, (), fix),
                texts=attributes.get("text"),
                scores=documents.score(attributes),
            )


def _frames(file: LabelFile, root: Element, classes: Sequence[str]) -> Iterator[ImageLabels]:
    """The frames of a video that any track mentions."""
    size = size_of(root.find("meta//original_size"), "width", "height")
    tracks = {
        track: [(numbers_of(shape, "frame")[0], shape) for shape in track]
        for track in root.iterfind("track")
    }
    order = sorted({frame for shapes in tracks.values() for frame, _ in shapes})
    frames = {
        frame: ImageLabels(file, Path(f"frame_{frame:06.0f}.png"), size, classes=classes)
        for frame in order
    }
    for track, shapes in tracks.items():
        for (frame, shape), (following, _) in itertools.pairwise(shapes):
            between = bisect.bisect_left(order, following) - bisect.bisect_right(order, frame)
            if between > 0 and shape.get("outside") != "1":
                message = 'a track leaves out frames. Export it as "CVAT for images".'
                raise LabelError(message, line_of(shape))
        for frame, shape in shapes:
            _add(frames[frame], shape, text_of(track, "label"))
    yield from frames.values()


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    root = parse(file, "annotations")
    classes = [text_of(label, "name") for label in root.iterfind("meta//labels/label")]
    yield from _frames(file, root, classes)
    for image in root.iterfind("image"):
        # A project's export keeps each subset's images in a folder of its name.
        path = text_of(image, "subset") / image_path(text_of(image, "name"))
        labels = ImageLabels(file, path, size_of(image, "width", "height"), classes=classes)
        for shape in image:
            _add(labels, shape, text_of(shape, "label"))
        yield labels


def _children(parent: Element, **texts: str) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text


def _write_shape(parent: Element, shape: Shape) -> None:
    if shape.box:
        cx, cy, w, h, degrees = shape.box
        edges = {"xtl": cx - w / 2, "ytl": cy - h / 2, "xbr": cx + w / 2, "ybr": cy + h / 2}
        edges |= {"rotation": degrees} if degrees else {}
        tag, place = "box", {name: str(round(value, 6)) for name, value in edges.items()}
    else:
        tag, place = "polygon", {"points": ";".join(f"{x},{y}" for x, y in shape.corners)}
    source = "manual" if shape.score is None else "auto"
    element = SubElement(parent, tag, {"label": shape.name, **place}, source=source, occluded="0")
    values = "true" if shape.ignore else None, shape.text or None, shape.score
    for name, value in zip(_ATTRIBUTES, values, strict=True):
        if value is not None:
            SubElement(element, "attribute", name=name).text = str(value)


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    root = Element("annotations")
    _children(root, version="1.1")
    task = SubElement(SubElement(root, "meta"), "task")
    _children(task, size=str(len(images)), mode="annotation")
    declared = SubElement(task, "labels")
    for name in classes:
        _children(label := SubElement(declared, "label"), name=name, type="any")
        attributes = SubElement(label, "attributes")
        for key, (kind, default) in _ATTRIBUTES.items():
            fields = {"input_type": kind, "default_value": default, "values": default}
            _children(SubElement(attributes, "attribute"), name=key, mutable="False", **fields)
    for number, image in enumerate(images):
        size = dict(zip(("width", "height"), map(str, image.size or ()), strict=False))
        name = image.file.removeprefix("images/")
        element = SubElement(root, "image", {"id": str(number), "name": name, **size})
        for shape in shapes_of(image, classes):
            _write_shape(element, shape)
    indent(root)
    text = _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode"))
    yield "annotations.xml", f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


_WRITER = Writer(_write, keeps=("ignore", "texts"))
FORMAT = Format(".xml", containing(b"</annotations>"), _read, _WRITER)
