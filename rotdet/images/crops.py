"""Cuts detected objects out of their image, each turned upright."""

import math

import cv2
import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections, Sample
from rotdet.errors import InputError
from rotdet.images.pixels import RGB, Levels, read_window
from rotdet.images.rasters import ImageSource, Raster, open_image


def _upright(raster: Raster, levels: Levels, box: np.ndarray, height: int | None) -> RGB:
    """Only the window around the box is read. What lies beyond the image is black."""
    cx, cy, w, h, theta = box
    zoom = height / h if height else 1.0
    columns, rows = (max(1, round(side * zoom)) for side in (w, h))
    extent = geometry.bounds(geometry.to_corners(box))
    low = np.clip(np.floor(extent[:2] - 2), 0, raster.size).astype(int)
    high = np.clip(np.ceil(extent[2:] + 2), 0, raster.size).astype(int)
    if (high <= low).any():
        return np.zeros((rows, columns, 3), np.uint8)
    # A warp does not average, so the window is shrunk first.
    size = np.ceil((high - low) * min(zoom, 1)).astype(int)
    pixels = read_window(raster, levels, [*low.tolist(), *high.tolist()], tuple(size.tolist()))
    cos, sin, scale = math.cos(theta), math.sin(theta), size / (high - low)
    linear = scale[:, None] * np.array([[cos, -sin], [sin, cos]]) * (w / columns, h / rows)
    # Boxes put a pixel's centre at +0.5; OpenCV puts it on the integer.
    shift = ((cx, cy) - low) * scale - 0.5 - linear @ ((columns - 1) / 2, (rows - 1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, np.c_[linear, shift], (columns, rows), flags=flags)


def cut_out(
    image: ImageSource | Sample,
    found: Detections,
    levels: Levels | None,
    margin: float,
    height: int | None,
) -> list[RGB]:
    """The work of `Detections.crops`."""
    if not 0 <= margin <= 10:
        raise InputError(f"margin is {margin}. Give a share of the short side, from 0 to 10.")
    if height is not None and not (isinstance(height, int | np.integer) and 1 <= height <= 8192):
        raise InputError(f"height is {height}. Give a whole number of pixels, from 1 to 8192.")
    boxes, levels = found.boxes, levels or Levels()
    boxes[:, 2:4] = np.maximum(boxes[:, 2:4] + 2 * margin * boxes[:, 3:4], 1)
    if found.has_fronts:
        boxes = geometry.facing(boxes, found.headings)
    source, exif = (image.picture, image.apply_exif) if isinstance(image, Sample) else (image, True)
    with open_image(source, levels.bands, exif) as raster:
        levels = levels.for_image(raster)
        return [_upright(raster, levels, box, height) for box in boxes]
