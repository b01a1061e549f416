"""Finds the scale that suits an image, from what the model detects at several.

A few windows are tried at each scale, from coarse to fine, and each scale is compared with the one
before it on the ground that both saw. Counting confident detections would not do: their number
keeps growing past the right scale, as large objects break up and texture is taken for small ones.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from rotdet import geometry
from rotdet.images.pixels import RGB
from rotdet.images.tiling import Sizing, Tile
from rotdet.inference import views
from rotdet.inference.candidates import Kept

FAINTEST_SCORE = 0.05  # Doubtful detections are evidence too.
_FEWEST_WINDOWS, _MOST_WINDOWS = 6, 16  # At each scale.
_FINEST, _COARSEST = 4, 1 / 16  # Multiples of the usual scale.
_MARGIN = 0.05  # By how much another scale must beat the usual one.
_SAME_OBJECT_IOU = 0.4
_SURE = 0.7
_CERTAIN = 0.85  # A confidence that pieces of large objects seldom reach.
_USUALLY_LOST = 0.2  # The share of detections that changes between two good scales.
_SMALL_DIAGONAL = 80  # Pixels. At half the scale, a smaller object is easily missed.
_PLAINLY_BETTER = 0.25  # A rise in confidence that needs no other evidence.
_OVERVIEW_SIDE, _BLOCK = 2048, 8
_CONTRAST_WEIGHT = 0.3  # The sharpest spot of an image draws a window like a detection this good.
_NO_SEAMS = (-math.inf, -math.inf, math.inf, math.inf)

Read = Callable[[tuple[int, int, int, int], tuple[int, int]], RGB]
Detect = Callable[[Sequence[RGB]], Sequence[Kept]]


class _Grid(NamedTuple):
    """An image cut into equal cells, which are numbered row by row."""

    size: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, size: tuple[int, int], scale: float, side: int) -> "_Grid":
        return cls(np.array(size), np.ceil(np.multiply(size, 0.999 * scale / side)).astype(int))

    def cells(self, points: np.ndarray) -> np.ndarray:
        places = np.clip(points[:, :2] / self.size * self.counts, 0, self.counts - 1).astype(int)
        return places[:, 1] * self.counts[0] + places[:, 0]

    def tile(self, cell: int, scale: float, side: int) -> Tile:
        place = np.array(divmod(cell, self.counts[0])[::-1])
        low, high = (corner * self.size // self.counts for corner in (place, place + 1))
        width, height = np.clip(np.round((high - low) * scale), 1, side).astype(int).tolist()
        return Tile((*low.tolist(), *high.tolist()), (width, height), _NO_SEAMS)


class _Trial(NamedTuple):
    """What was found in some cells at one scale, in the image's pixels."""

    scale: float
    grid: _Grid
    cells: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    def saw(self, points: np.ndarray) -> np.ndarray:
        return np.isin(self.grid.cells(points), self.cells)


def _scales_to_try(sizing: Sizing, size: tuple[int, int]) -> list[float]:
    """Doublings of the usual scale. A large image starts from the scale that fits it whole."""
    usual, whole = sizing.scale_for(size), sizing.image_size / max(size)
    doublings = [usual * 2.0**k for k in range(-3, round(math.log2(_FINEST)) + 1)]
    if _COARSEST * usual <= whole < usual / 2:
        return [whole, *(scale for scale in doublings if scale > math.sqrt(2) * whole)]
    return [scale for scale in doublings if scale >= min(whole, sizing.scale / 2)]


def _spots(read: Read, size: tuple[int, int]) -> np.ndarray:
    """Rows of x, y and how far that place stands out from its surroundings, from 0 to 1."""
    blocks = np.ceil(np.multiply(size, min(1, _OVERVIEW_SIDE / max(size)) / _BLOCK)).astype(int)
    columns, rows = blocks.tolist()
    grey = cv2.cvtColor(read((0, 0, *size), (columns * _BLOCK, rows * _BLOCK)), cv2.COLOR_RGB2GRAY)
    contrast = cv2.absdiff(grey, cv2.medianBlur(grey, 15))
    peaks = contrast.reshape(rows, _BLOCK, columns, _BLOCK).max(axis=(1, 3))
    places = (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) * size / blocks
    return np.c_[places, peaks.ravel() / max(1, peaks.max())]


def _promising_cells(
    grid: _Grid, spots: np.ndarray, coarser: _Trial | None, count: int
) -> np.ndarray:
    """Where the coarser scale found most. On open sea it may find nothing, and contrast decides."""
    promise = np.zeros(grid.counts.prod())
    spots = spots[coarser.saw(spots)] if coarser else spots
    np.maximum.at(promise, grid.cells(spots), _CONTRAST_WEIGHT * spots[:, 2])
    if coarser:
        np.add.at(promise, grid.cells(coarser.boxes), coarser.scores)
    return np.argsort(-promise, kind="stable")[:count]


def _weight(scores: np.ndarray) -> float:
    """A count in which faint detections matter little. It starts above 0, as a few prove little."""
    return np.sum(scores**2) + 0.5


def _confidence(scores: np.ndarray) -> float:
    return np.sum(scores**3) / _weight(scores)


def _rise(coarse: _Trial, fine: _Trial) -> float:
    """How much more confident the model is at the finer scale, on the ground that both saw."""
    before, after = coarse.scores[fine.saw(coarse.boxes)], fine.scores[coarse.saw(fine.boxes)]
    return _confidence(after) - _confidence(before)


def _gain(coarse: _Trial, fine: _Trial, small_diagonal: float) -> float:
    """Positive if the finer scale passes two tests, on the ground that both scales saw.

    The model must be no less confident, and must not lose what it had found. And what is new must
    be small objects: a large one that the coarser scale did not see is probably made up, and one
    inside a sure object is a piece of it.
    """
    in_fine, in_coarse = fine.saw(coarse.boxes), coarse.saw(fine.boxes)
    old, new = coarse.boxes[in_fine], fine.boxes[in_coarse]
    before, after = coarse.scores[in_fine], fine.scores[in_coarse]
    if (rise := _rise(coarse, fine)) > _PLAINLY_BETTER:
        return rise

    def octaves_above_small(boxes: np.ndarray) -> np.ndarray:
        diagonals = np.maximum(np.hypot(boxes[:, 2], boxes[:, 3]) * fine.scale, 1)
        return np.log2(diagonals / small_diagonal).clip(-1, 1)

    same = geometry.pairwise_iou(old, new) > _SAME_OBJECT_IOU
    lost = np.maximum(before - (same * after).max(axis=1, initial=0), 0) ** 2
    won = np.maximum(after - (same.T * before).max(axis=1, initial=0), 0) ** 2
    inside = geometry.intersection(old[before > _SURE, None], new[None]) > new[:, 2] * new[:, 3] / 2
    pieces = inside.any(axis=0) & ~same.any(axis=0)
    against = won @ np.where(pieces, 1, octaves_above_small(new))
    against += lost @ octaves_above_small(old).clip(0)
    share_lost = lost.sum() / _weight(before)
    return min(2 * rise - (share_lost - _USUALLY_LOST) / 2, -against / _weight(after))


def search_scale(
    sizing: Sizing,
    size: tuple[int, int],
    read: Read,
    detect: Detect,
    largest_side: float = math.inf,
) -> float:
    """The best scale for an image of `size`; without clear evidence, the usual one."""
    usual, side = sizing.scale_for(size), int(min(views.roomy_side(sizing), largest_side))
    count = np.clip(_Grid.of(size, usual, side).counts.prod() // 8, _FEWEST_WINDOWS, _MOST_WINDOWS)
    # "Small" is also relative: to the objects of training, where those are unusually sized.
    small_diagonal = np.clip(_SMALL_DIAGONAL, 0.35 * sizing.object_size, 1.2 * sizing.object_size)
    spots = _spots(read, size)
    merits: dict[float, float] = {}
    rises: dict[float, float] = {}  # In confidence, since the coarsest scale.
    coarser = None
    for scale in _scales_to_try(sizing, size):
        grid = _Grid.of(size, scale, side)
        cells = _promising_cells(grid, spots, coarser, count)
        tiles = [grid.tile(cell, scale, side) for cell in cells]
        results = detect([read(tile.window, tile.size) for tile in tiles])
        parts = [
            views.to_image(views.View(tile, False, 0), *kept)
            for tile, kept in zip(tiles, results, strict=True)
        ]
        corners, scores, *_ = map(np.concatenate, zip(*parts, strict=True))
        trial = _Trial(scale, grid, cells, geometry.from_points(corners), scores)
        merits[scale] = (
            merits[coarser.scale] + _gain(coarser, trial, small_diagonal) if coarser else 0
        )
        rises[scale] = rises[coarser.scale] + _rise(coarser, trial) if coarser else 0
        if scale == usual and _confidence(scores) > _CERTAIN:
            # A coarse scale may take crowds for objects, whose members then look like pieces.
            merits = {s: merit for s, merit in merits.items() if rises[s] > rises[usual] - _MARGIN}
        if scale >= usual and merits[scale] < max(merits.values()) - _MARGIN:
            break
        coarser = trial
    return max(merits, key=lambda scale: merits[scale] + (_MARGIN if scale == usual else 0))
