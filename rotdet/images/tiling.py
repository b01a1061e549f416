"""The scale at which images meet the network, and how large ones are cut into tiles."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.errors import unknown
from rotdet.images.georeference import pixel_size

_MUCH_LARGER = 1.5
_PIXEL_SIZE_SLACK = 1.15
_MOST_HEADERS = 2000
_SMALLEST_SIDE = 8  # Pixels; the finest stride of the detectors.


@dataclasses.dataclass(frozen=True)
class Sizing:
    """How a model's images are scaled. Chosen from the training data and saved with the model."""

    image_size: int
    scale: float  # The usual one, and the one for any image that does not simply fit.
    fit_range: Sequence[int]  # Images with a longest side in this range shrink to `image_size`.
    object_size: float  # The diagonal of a large object, after scaling.
    side_range: Sequence[int] = ()  # Of the training images' longest sides, where it was saved.
    # The least, median and greatest metres to a pixel after scaling, if training had maps.
    pixel_sizes: Sequence[float] = ()
    short_side: int = 0  # If set, that of every fitted image.
    tile_size: int = 0  # If set, the largest side of a view in prediction.
    short_limit: int = 0  # If set, a fitted image shrinks further until its short side is this.
    padding: Sequence[int] = (0, 0, 0)  # The colour around an image that does not fill its view.
    snug: bool = False  # A fitted image gets the least padding, though each shape is compiled.

    def _fits(self, size: tuple[int, int]) -> bool:
        return bool(self.fit_range) and max(size) <= _MUCH_LARGER * self.fit_range[1]

    def scale_for(self, size: tuple[int, int]) -> float:
        """The scale that training gives to an image of this width and height."""
        if not self._fits(size):
            return self.scale
        fitted = self.image_size / max(*size, self.fit_range[0])
        return min(fitted, self.short_limit / min(size)) if self.short_limit else fitted

    def stretch_for(self, size: tuple[int, int]) -> tuple[float, float]:
        """Further factors for the width and the height, which give the image its `short_side`.

        The long side keeps the image's proportions, unless it would then pass `image_size`.
        """
        if not (self.short_side and self._fits(size)):
            return 1.0, 1.0
        short = self.short_side / self.image_size * max(size) / min(size)
        return (min(1.0, short), short) if size[0] > size[1] else (short, min(1.0, short))

    def is_snug(self, height: int, width: int) -> bool:
        """Whether a view of this size is a fitted image that gets the least padding."""
        short, long = sorted((height, width))
        return self.snug and (long == self.image_size or short == self.short_limit)

    def is_familiar(self, size: tuple[int, int]) -> bool | None:
        """Whether training had images of about this size. None if that was not saved."""
        sides = self.side_range or self.fit_range
        return sides[0] / _MUCH_LARGER <= max(size) <= sides[1] * _MUCH_LARGER if sides else None

    def scale_for_pixel_size(self, size: tuple[int, int], metres: float) -> float:
        """That of training if it gives a pixel size that training had; else to the median one."""
        least, median, greatest = self.pixel_sizes
        usual = self.scale_for(size)
        familiar = least / _PIXEL_SIZE_SLACK <= metres / usual <= greatest * _PIXEL_SIZE_SLACK
        return usual if familiar else metres / median

    def scaled_area(self, size: tuple[int, int]) -> float:
        return size[0] * size[1] * self.scale_for(size) ** 2


def thin_share(samples: Sequence[Sample]) -> float:
    """The share of their image's longest side that a quarter of the objects are thinner than."""
    scaled = [s.corners[~s.ignore] / max(s.size or (1,)) for s in samples]
    return float(np.quantile(geometry.from_points(np.concatenate(scaled))[:, 3], 0.25))


def needs_tiles(usual: float, thin: float, image_size: float) -> bool:
    """Whether images are large, and fitting would leave a quarter of the objects too thin.

    `usual` is their median longest side, and `thin` their `thin_share`.
    """
    return usual > _MUCH_LARGER * image_size and thin * image_size < _SMALLEST_SIDE


def choose_sizing(samples: Sequence[Sample], image_size: int, mode: str, scale: float) -> Sizing:
    """Mode "fit" resizes whole images, "tile" cuts them up at `scale`, and "auto" picks one."""
    if mode not in ("auto", "fit", "tile"):
        raise unknown("data.resize", mode, ["auto", "fit", "tile"])
    longest = np.array([max(sample.size or (0,)) for sample in samples])
    counted = [sample.corners[~sample.ignore] for sample in samples]
    boxes = geometry.from_points(np.concatenate(counted))
    owner = np.repeat(np.arange(len(samples)), [len(corners) for corners in counted])
    usual = float(np.median(longest))
    if mode == "auto":
        mode = "tile" if needs_tiles(usual, thin_share(samples), image_size) else "fit"
    if mode == "tile":
        sizing = Sizing(image_size, scale, (), 0)
    else:
        low, high = np.clip([longest.min(), longest.max()], usual / 4, usual * 4)
        sizing = Sizing(image_size, image_size / usual, (int(low), int(high)), 0)
    scales = np.array([sizing.scale_for(sample.size or (1, 1)) for sample in samples])
    large = np.quantile(np.hypot(boxes[:, 2], boxes[:, 3]) * scales[owner], 0.99)
    side_range = int(longest.min()), int(longest.max())
    return dataclasses.replace(sizing, object_size=float(large), side_range=side_range)


def with_pixel_sizes(sizing: Sizing, samples: Sequence[Sample]) -> Sizing:
    """Adds the ground size of the pixels, if most of the images' headers give one."""
    chosen = samples[:: math.ceil(len(samples) / _MOST_HEADERS)]
    known = [
        metres / sizing.scale_for(sample.size)
        for sample in chosen
        if sample.image and sample.size and (metres := pixel_size(sample.image))
    ]
    if len(known) <= len(chosen) / 2:
        return sizing
    return dataclasses.replace(sizing, pixel_sizes=tuple(np.quantile(known, (0, 0.5, 1)).tolist()))


class Tile(NamedTuple):
    window: tuple[int, int, int, int]  # Left, top, right and bottom, in the image's pixels.
    size: tuple[int, int]  # Width and height after scaling.
    core: tuple[float, float, float, float]  # The part nearer to this tile than to any other.

    @property
    def scale(self) -> Float[np.ndarray, " 2"]:
        return np.divide(self.size, np.subtract(self.window[2:], self.window[:2]))


def plan_tiles(
    size: tuple[int, int],
    scale: float,
    side: float,
    overlap: float,
    stretch: tuple[float, float] = (1.0, 1.0),
) -> list[Tile]:
    """Evenly spread tiles, row by row. After scaling they span at most `side` pixels."""

    def along(length: int, scale: float) -> list[tuple[int, int, int, float, float]]:
        if round(length * scale) <= side:
            return [(0, length, max(1, round(length * scale)), -math.inf, math.inf)]
        count = math.ceil((length * scale - overlap) / (side - overlap))
        span = int((length + (count - 1) * overlap / scale) / count + 1)
        scaled = int(min(side, round(span * scale)))
        starts = np.linspace(0, length - span, count).round().astype(int).tolist()
        seams = [-math.inf, *((a + b + span) / 2 for a, b in itertools.pairwise(starts)), math.inf]
        return [(at, at + span, scaled, seams[i], seams[i + 1]) for i, at in enumerate(starts)]

    columns, rows = along(size[0], scale * stretch[0]), along(size[1], scale * stretch[1])
    return [
        Tile((x[0], y[0], x[1], y[1]), (x[2], y[2]), (x[3], y[3], x[4], y[4]))
        for y, x in itertools.product(rows, columns)
    ]


def objects_in(tile: Tile, sample: Sample) -> Objects:
    """A sample's objects, in a tile's pixels."""
    moved = sample.objects.replace(corners=(sample.corners - tile.window[:2]) * tile.scale)
    return cut_objects(moved, tile.size) if np.isfinite(tile.core).any() else moved


def cut_objects(objects: Objects, size: Sequence[int], shorten_upright: bool = True) -> Objects:
    """The objects that show in a frame of `size`.

    A cut object is shortened along its own axis, so it keeps its angle. With under half of it in
    view it is ignored, unless what shows still spans half the frame.
    """
    extent, limit = geometry.bounds(objects.corners), np.asarray(size, float)
    seen = ((extent[:, 2:] > 0) & (extent[:, :2] < limit)).all(axis=1)
    objects, extent = objects[seen], extent[seen]
    corners, ignore = objects.corners, objects.ignore  # Copies, so they can be changed in place.
    cut = np.flatnonzero(((extent[:, :2] < 0) | (extent[:, 2:] > limit)).any(axis=1))
    if len(cut) == 0:
        return objects
    boxes = geometry.from_points(corners[cut])
    shown = geometry.intersection(np.array([*limit / 2, *limit, 0]), boxes)
    centre, length = boxes[:, :2], boxes[:, 2]
    axis = np.stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])], axis=-1)
    crossings = np.stack([-centre, limit - centre]) / np.where(np.abs(axis) < 1e-9, 1e-9, axis)
    start = np.maximum(crossings.min(axis=0).max(axis=-1), -length / 2)
    stop = np.minimum(crossings.max(axis=0).min(axis=-1), length / 2)
    enough = (stop > start) & (
        (shown >= length * boxes[:, 3] / 2) | (stop - start >= limit.min() / 2)
    )
    # A squat object has no telling axis, and shortening it would swap its sides.
    shorten = enough & (stop - start > 1.2 * boxes[:, 3])
    shorten &= shorten_upright | ~objects.upright[cut]
    position = ((corners[cut] - centre[:, None]) * axis[:, None]).sum(axis=-1)
    moved = position * ((stop - start) / length)[:, None] + ((start + stop) / 2)[:, None]
    corners[cut] += (shorten[:, None] * (moved - position))[..., None] * axis[:, None]
    ignore[cut] |= ~enough
    return objects
