"""The tiles, scales and flips in which an image is shown to the network, and their merging."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.geometry.neighbours import measure_pairs, touching_pairs
from rotdet.images.pixels import RGB
from rotdet.images.tiling import Sizing, Tile, plan_tiles

_TILE_SIDE = 1024
_COARSEST_STRIDE = 32
_MARGIN = 32
_MOST_SHAPES = 6  # Each is a program to compile.
_MOST_PIXELS = 3_000_000  # Of an image that runs whole though it is longer than a tile.
_VIDEO_SIDE = 1280
# Heights and widths as shares of the longer side, the most needed first. 11/16 holds 3:2.
_PROPORTIONS = ((1, 1), (3 / 4, 1), (9 / 16, 1), (1, 3 / 4), (11 / 16, 1))
_BORDER = 3  # Pixels. A box this near a tile's inner border has probably been cut by it.
_SAME_OBJECT = 0.5  # IoU.


class View(NamedTuple):
    tile: Tile
    mirrored: bool
    slack: float  # How far outside its core, in the image's pixels, a tile still reports objects.
    stretched: bool = False


class Placed(NamedTuple):
    """One view's detections, in the image's pixels."""

    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    cut: np.ndarray  # Which of them touch a border shared with another tile.


def _rounded_up(length: float) -> int:
    return math.ceil(round(length) / _COARSEST_STRIDE) * _COARSEST_STRIDE


def _sides(sizing: Sizing) -> list[int]:
    """Those of the square shapes, which double from a training crop's up to a tile's."""
    if sizing.tile_size:
        return [_rounded_up(sizing.tile_size)]
    sides = [_rounded_up(sizing.image_size)]
    # Tiles overlap by a large object's size, which may be at most half of them.
    roomy = math.ceil(2 * (sizing.object_size + _MARGIN) / _COARSEST_STRIDE) * _COARSEST_STRIDE
    largest = max(_TILE_SIDE, sides[0], min(roomy, 4 * _TILE_SIDE))
    while sides[-1] < largest:
        sides.append(min(2 * sides[-1], largest))
    return sides


def _shapes(sizing: Sizing) -> list[tuple[int, int]]:
    """The heights and widths that views are padded to, the smallest first.

    Padding changes scores a little, so these depend on the model alone and not on a folder's other
    images. Beside the squares are the common proportions, at the size of the training images.
    """
    longest = sizing.image_size if sizing.fit_range else max([0, *sizing.side_range]) * sizing.scale
    if not sizing.fit_range and not 0 < longest**2 * 9 / 16 <= _MOST_PIXELS:
        longest = _VIDEO_SIDE  # Training's images were scenes, and say nothing of the smaller ones.
    shapes = [(side, side) for side in _sides(sizing)]
    most_pixels = max(_MOST_PIXELS, math.prod(shapes[-1]))
    for height, width in () if sizing.tile_size else _PROPORTIONS:
        shape = _rounded_up(height * longest), _rounded_up(width * longest)
        if len(shapes) < _MOST_SHAPES and shape not in shapes and math.prod(shape) <= most_pixels:
            shapes.append(shape)
    return sorted(shapes, key=math.prod)


def _holding(shapes: Sequence[Sequence[int]], height: int, width: int) -> Sequence[int] | None:
    return next((shape for shape in shapes if height <= shape[0] and width <= shape[1]), None)


def usual_side(sizing: Sizing) -> int:
    """That of a fitted image, or else of a tile."""
    return _sides(sizing)[0 if sizing.fit_range else -1]


def roomy_side(sizing: Sizing) -> int:
    """The least that holds a large object twice over, or else that of a tile."""
    sides = _sides(sizing)
    return next((side for side in sides if side >= 2 * sizing.object_size), sides[-1])


def padded(sizing: Sizing, pixels: RGB, square: bool, shape: Sequence[int] | None = None) -> RGB:
    """`pixels` at the top left of `shape`, or of one of a few shapes: fewer still if `square`."""
    height, width, _ = pixels.shape
    shapes = [(side, side) for side in _sides(sizing)] if square else _shapes(sizing)
    if sizing.is_snug(height, width) and not square:
        shapes = [(_rounded_up(height), _rounded_up(width))]
    shape = shape or _holding(shapes, height, width)
    assert shape, "`plan_views` cuts what no shape holds."
    canvas = np.zeros((*shape, 3), np.uint8)
    if any(sizing.padding):
        canvas[:] = sizing.padding
    canvas[:height, :width] = pixels
    return canvas


def plan_views(
    sizing: Sizing,
    size: tuple[int, int],
    zooms: Sequence[float],
    flip: bool,
    base_scale: float | None = None,
    shape: Sequence[int] | None = None,
) -> Iterator[View]:
    """Views at each multiple of `base_scale`, which by default is the scale of training.

    Each fits in `shape`, a height and a width, if the network takes only that.
    """
    stretch = sizing.stretch_for(size)
    for zoom in zooms:
        scale = (base_scale or sizing.scale_for(size)) * zoom
        height, width = (round(size[axis] * (scale * stretch[axis])) for axis in (1, 0))
        if whole := _holding([shape] if shape else _shapes(sizing), height, width):
            side = max(whole)
        else:
            side = min(shape) if shape else _sides(sizing)[-1]
        # An object no wider than the overlap lies whole in the tile whose core holds its centre.
        overlap = float(np.clip(sizing.object_size * zoom + _MARGIN, 64, side / 2))
        for tile in plan_tiles(size, scale, side, overlap, stretch):
            for mirrored in (False, True) if flip else (False,):
                yield View(tile, mirrored, 8 / scale, stretch[0] != stretch[1])


def to_image(
    view: View, shapes: np.ndarray, scores: np.ndarray, labels: np.ndarray, fronts: bool = False
) -> Placed:
    """Maps a view's boxes or corners back, keeping those centred on its own part of the image."""
    tile, shapes = view.tile, shapes.astype(np.float64)
    corners = shapes if shapes.ndim == 3 else geometry.to_corners(shapes)
    if view.mirrored:  # Clockwise again, with the same edge first.
        corners = (corners * [-1, 1] + [tile.size[0], 0])[:, [1, 0, 3, 2]]
    extent, centre = geometry.bounds(corners), corners.mean(axis=1)
    gaps = np.hstack([extent[:, :2], tile.size - extent[:, 2:]])
    cut: np.ndarray = np.any((gaps < _BORDER) & np.isfinite(tile.core), axis=1)
    keep = ((centre > -_BORDER) & (centre < np.add(tile.size, _BORDER))).all(axis=1)
    corners, centre = corners / tile.scale + tile.window[:2], centre / tile.scale + tile.window[:2]
    if view.stretched and shapes.ndim == 2:  # Undoing the stretch has sheared the rectangles.
        boxes = geometry.from_points(corners)
        boxes = geometry.facing(boxes, geometry.headings(corners)) if fronts else boxes
        corners = geometry.to_corners(boxes)
    # Cores overlap a little, or two tiles could each leave an object on the seam to the other.
    low, high = np.subtract(tile.core[:2], view.slack), np.add(tile.core[2:], view.slack)
    keep &= ((centre >= low) & (centre <= high)).all(axis=1)
    return Placed(corners[keep], scores[keep].astype(np.float64), labels[keep], cut[keep])


def with_fronts_of(found: Placed, trusted: Sequence[Placed]) -> Placed:
    """Each box takes the front of the best of the `trusted` detections of the same object."""
    corners, scores, labels, _ = map(np.concatenate, zip(*trusted, strict=True))
    extents = geometry.bounds(found.corners), geometry.bounds(corners)
    i, j = touching_pairs(*extents, found.labels, labels)
    same = measure_pairs(geometry.quad_iou, found.corners, corners, i, j) > _SAME_OBJECT
    order = np.argsort(-scores[j[same]], kind="stable")
    rows, best = np.unique(i[same][order], return_index=True)
    headings = geometry.headings(found.corners)
    headings[rows] = geometry.headings(corners[j[same][order][best]])
    boxes = geometry.facing(geometry.from_points(found.corners), headings)
    return found._replace(corners=geometry.to_corners(boxes))


def merge(
    parts: Sequence[Placed],
    nms_iou: float,
    quads: bool,
    class_nms: Mapping[int, float] | None = None,
) -> Placed:
    """One image's detections, best first. A cut box yields to a whole one of similar score.

    The classes in `class_nms` have their own threshold.
    """
    if len(parts) == 1 and not class_nms:
        return parts[0]
    corners, scores, labels, cut = map(np.concatenate, zip(*parts, strict=True))
    shapes = corners if quads else geometry.from_points(corners)
    merit, thresholds = scores * np.where(cut, 0.5, 1), np.full(len(labels), float(nms_iou))
    for label, threshold in (class_nms or {}).items():
        thresholds[labels == label] = threshold
    keep = np.zeros(len(labels), bool)
    for threshold in np.unique(thresholds).tolist():
        own = thresholds == threshold
        keep[own] = geometry.scene_nms(shapes[own], merit[own], threshold, labels[own])
    kept = np.flatnonzero(keep)
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    return Placed(corners[kept], scores[kept], labels[kept], cut[kept])
