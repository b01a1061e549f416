"""Pascal VOC and its relatives: one XML file per image, with a shape inside each object."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

from rotdet.labels.formats import documents
from rotdet.labels.formats.base import (
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    box_outline,
    containing,
    edges_outline,
    radians,
)
from rotdet.labels.formats.leftovers import account_for
from rotdet.labels.formats.markup import fields_of, line_of, numbers_of, parse, size_of, text_of
from rotdet.labels.formats.rows import is_number, numbers

# The elements that may hold an object's shape. Of several, the first is the most exact.
_SHAPES = ("rotated_bndbox", "robndbox", "polygon", "points", "bndbox", "point")
_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_ROLABELIMG = ("cx", "cy", "w", "h", "angle")
_SSDD = tuple(f"rotated_bbox_{name}" for name in ("cx", "cy", "w", "h", "theta"))
_HRSC = tuple(f"mbox_{name}" for name in ("cx", "cy", "w", "h", "ang"))
_DIOR_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")
_FIX = "Give the corners as <polygon><x1>..</x1><y1>..</y1>...</polygon>"


def _turned(cx: float, cy: float, w: float, h: float, angle: float) -> list[float]:
    return box_outline(cx, cy, w, h, radians(angle))


def _listed(*values: float) -> list[float]:
    return list(values)


# The fields that a shape may have, and the outline that their numbers mean.
_DIALECTS: dict[tuple[str, ...], Callable[..., list[float]]] = {
    _UPRIGHT: edges_outline,
    _ROLABELIMG: _turned,
    _SSDD: lambda cx, cy, w, h, degrees: box_outline(cx, cy, w, h, math.radians(degrees)),
    tuple(f"{axis}_{corner}" for corner in _DIOR_CORNERS for axis in "xy"): _listed,
    ("x", "y"): _listed,
}


def _dialect(shape: Element, present: Sequence[str]) -> Sequence[str]:
    """The fields that give a shape's outline. Any other field in it is refused."""
    if "x1" in present and "x3" in present:
        first = 0 if "x0" in present else 1
        count = sum(name[0] == "x" and name[1:].isdigit() for name in present)
        names: Sequence[str] = [f"{a}{i}" for i in range(first, first + count) for a in "xy"]
        repeats: Sequence[str] = (*_SSDD, *_ROLABELIMG, *_UPRIGHT)
    else:
        names, repeats = max(_DIALECTS, key=lambda names: len(set(names) & set(present))), ()
    for name in present:
        if name not in names and name not in repeats and text_of(shape, name) not in ("0", "0.0"):
            raise LabelError(f"<{shape.tag}> holds <{name}>, whose meaning is unknown. {_FIX}.")
    return names


def _outline(shape: Element, long_side_is_h: bool) -> tuple[list[float], Sequence[str]]:
    """A shape's outline, and the names of the fields that gave it."""
    fields = fields_of(shape)
    if list(fields) == ["point"]:  # FAIR1M's.
        points = [(point.text or "").split(",") for point in shape]
        if any(len(point) != 2 for point in points):
            raise LabelError("expected <point>x,y</point>.")
        return [value for point in points for value in numbers(point, 2, "x,y")], ()
    if repeated := [name for name, value in fields.items() if isinstance(value, list)]:
        raise LabelError(f"<{shape.tag}> holds <{repeated[0]}> more than once. {_FIX}.")
    names = tuple(_dialect(shape, list(fields)))
    values = numbers_of(shape, *names)
    if names == _ROLABELIMG and long_side_is_h:
        values[2:4] = values[3], values[2]
    return _DIALECTS.get(names, _listed)(*values), names


def _add(labels: ImageLabels, item: Element, long_side_is_h: bool) -> None:
    fields = fields_of(item)
    tag = next((tag for tag in _SHAPES if fields.get(tag)), None)
    if tag is None:
        account_for(fields, (), _FIX)
        raise LabelError(f"an object has no <bndbox>, <robndbox> or <polygon>. {_FIX}.")
    parts = [_outline(shape, long_side_is_h) for shape in item.findall(tag)]
    if len(parts) > 1 and tag != "polygon":
        raise LabelError(f"an object has more than one <{tag}>. Give each its own <object>.")
    outline, dialect = [value for part, _ in parts for value in part], parts[0][1]
    upright = dialect == _UPRIGHT
    attributes = {
        text_of(attribute, "name").lower(): text_of(attribute, "value")
        for attribute in item.iterfind("attributes/attribute")
    }
    # A <part>, such as a person's hand, has a box of its own; <actions> are VOC 2012's many flags.
    known = (*_SHAPES, "name", "part", "actions", *(["attributes"] if attributes else []))
    if upright and "rotation" in attributes:  # CVAT's: degrees clockwise about the centre.
        degrees = documents.number(attributes, "rotation")
        outline, upright = edges_outline(*outline[:2], *outline[4:6], degrees=degrees), False
        del attributes["rotation"]
    fix = _FIX if dialect in (_UPRIGHT, _ROLABELIMG, _SSDD) else ""
    ignore = account_for(fields, known, fix) | account_for(attributes, (), fix)
    if text_of(item, "coordinate").lower() not in ("", "pixel"):
        raise LabelError("<coordinate> is not `pixel`. Give the corners in pixels.")
    name = text_of(item, "name") or text_of(item, "possibleresult/name")
    labels.add(outline, name, ignore, upright=upright, scores=documents.score(fields))


def _read(file: LabelFile, long_side_is_h: bool = False) -> Iterator[ImageLabels]:
    root = parse(file, "annotation")
    labels = ImageLabels.named_after(file)
    labels.size = size_of(root.find("size"), "width", "height")
    # RSDD-SAR has roLabelImg's tags, but its angle is the direction of <h>, not of <w>.
    long_side_is_h |= root.find("polarization") is not None
    items = list(root.iter("object"))
    if not items and any(next(root.iter(tag), None) is not None for tag in _SHAPES):
        raise LabelError("has shapes outside any <object>. Put each in one, with a <name>.")
    for item in items:
        with file.at(line_of(item)):
            _add(labels, item, long_side_is_h)
    yield labels


def _head_ahead(item: Element, cx: float, cy: float, angle: float) -> float:
    """How far along its box a ship's head point lies from the centre, or 0 if it has none."""
    x, y = (float(t) if is_number(t := text_of(item, f"header_{axis}")) else 0 for axis in "xy")
    return (x - cx) * math.cos(angle) + (y - cy) * math.sin(angle) if x > 0 or y > 0 else 0


def _read_hrsc2016(file: LabelFile) -> Iterator[ImageLabels]:
    root = parse(file, "hrsc_image")
    labels = ImageLabels.named_after(file)
    labels.size = size_of(root, "img_sizewidth", "img_sizeheight")
    known = (*_HRSC, *(f"box_{name}" for name in _UPRIGHT), "header_x", "header_y")
    for item in root.iter("hrsc_object"):
        with file.at(line_of(item)):
            ignore = account_for(fields_of(item), known, "Give the box as <mbox_cx> and so on")
            cx, cy, w, h, angle = numbers_of(item, *_HRSC)
            outline, ahead = _turned(cx, cy, w, h, angle), _head_ahead(item, cx, cy, angle)
            # The bow's end of the length becomes the first edge.
            first = 2 if ahead > 0 else 6 if ahead < 0 else 0
            labels.add(outline[first:] + outline[:first], "ship", ignore, has_front=ahead != 0)
    yield labels


_read_rsdd_sar = functools.partial(_read, long_side_is_h=True)
HRSC2016 = Format(".xml", containing(b"<hrsc_image"), _read_hrsc2016, protocol="dota")
# One reader takes every dialect. A name only tells the user which one was found.
DIALECTS = {
    "ssdd": Format(".xml", containing(b"<rotated_bndbox"), _read),
    "dior-r": Format(".xml", containing(b"<x_left_top"), _read),
    "fair1m": Format(".xml", containing(b"<possibleresult"), _read),
    "rsdd-sar": Format(".xml", containing(b"<polarization", b"<robndbox"), _read_rsdd_sar),
    "rolabelimg": Format(".xml", containing(b"<robndbox"), _read),
    "voc": Format(".xml", containing(b"</annotation>"), _read),
}
