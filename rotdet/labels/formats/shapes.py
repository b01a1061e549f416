"""Outlines to and from the shapes that label files hold: masks, turned boxes and rows of text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.labels.formats.base import LabelError, OutputImage

_RECTANGLE_TOLERANCE = 0.05  # In pixels: enough for the rounding in a file, and too little to see.
_MOST_HULL_POINTS = 64


def enclosing_corners(points: np.ndarray) -> np.ndarray:
    """Those of the smallest rectangle around any number of points."""
    if len(points) > _MOST_HULL_POINTS:
        import cv2

        hull = cv2.convexHull((points - points[0]).astype(np.float32), returnPoints=False)
        points = points[hull.ravel()]
    return geometry.to_corners(geometry.from_points(points))


def mask_outline(runs: Sequence[float], length: float, lines: float) -> np.ndarray:
    """The (line, position) corners that span a mask of `lines` lines of `length` pixels.

    `runs` are lengths of background and object in turn. The mask is never drawn, whatever its size.
    """
    if min(runs, default=-1) < 0 or min(length, lines) < 1 or sum(runs) != length * lines:
        raise LabelError("a mask's run lengths do not add up to its size. Export it again.")
    edges = np.cumsum(runs)
    starts, ends = edges[:-1:2], edges[1::2]
    starts, ends = starts[ends > starts], ends[ends > starts]
    (first, start), (last, end) = np.divmod(starts, length), np.divmod(ends - 1, length)
    wraps = last > first  # Such a run also reaches its first line's end and its last line's start.
    sides = [(first, start), (last, end + 1)]
    sides += [(first, np.where(wraps, length, start)), (last, np.where(wraps, 0, end))]
    corners = np.concatenate([np.c_[line + edge, at] for line, at in sides for edge in (0, 1)])
    return corners if len(corners) else np.zeros((1, 2))


class Shape(NamedTuple):
    """One object, for a writer."""

    name: str
    corners: list[list[float]]
    # (cx, cy, w, h, degrees clockwise from 0 to 360), or None if the corners are no rectangle.
    box: list[float] | None
    ignore: bool
    upright: bool
    has_front: bool
    text: str
    score: float | None


def shapes_of(image: OutputImage, classes: Sequence[str]) -> Iterator[Shape]:
    """The image's objects. A box's top edge is the first edge of its corners, so a front stays."""
    objects = image.objects
    a, b, c, d = np.moveaxis(objects.corners, 1, 0)
    along, across = (b - a + c - d) / 2, (d - a + c - b) / 2
    sides = np.hypot(*along.T), np.hypot(*across.T)
    boxes = np.c_[(a + b + c + d) / 4, *sides, np.arctan2(along[:, 1], along[:, 0])]
    errors = np.abs(geometry.to_corners(boxes) - objects.corners).max(axis=(1, 2))
    boxes[:, 4] = np.degrees(boxes[:, 4]).round(6) % 360
    fits = (errors < _RECTANGLE_TOLERANCE).tolist()
    return map(
        Shape,
        [classes[label] for label in objects.labels],
        objects.corners.round(6).tolist(),
        [box if fit else None for box, fit in zip(boxes.round(6).tolist(), fits, strict=True)],
        objects.ignore.tolist(),
        objects.upright.tolist(),
        objects.has_front.tolist(),
        objects.texts.tolist(),
        np.where(np.isnan(objects.scores), None, objects.scores.round(8)).tolist(),  # type: ignore[call-overload]
    )


def coordinates(corners: np.ndarray, digits: int = 6, separator: str = " ") -> list[str]:
    """Each quadrilateral's eight numbers as text, with no exponent and no trailing zeros."""
    values = corners.reshape(-1, 8).round(digits) + 0.0  # The sum turns -0 into 0.
    whole = values.astype(np.int64)
    is_whole = (values == whole).all()
    layout = separator.join(["%d" if is_whole else "%.15g"] * 8) + "\n"
    text = (layout * len(values)) % tuple((whole if is_whole else values).ravel().tolist())
    if "e" in text:
        positional = np.format_float_positional
        return [separator.join(positional(x, trim="-") for x in row) for row in values]
    return text.splitlines()
