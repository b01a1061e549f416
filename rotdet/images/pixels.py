"""Turns any raster into the RGB bytes that a network takes."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import UInt8

from rotdet.data.records import Sample
from rotdet.images.rasters import Raster, may_be_deep, open_image

RGB = UInt8[np.ndarray, "height width 3"]
_PERCENTILES = (0.1, 99.9)
_MOST_IMAGES = 64
_STRIP_PIXELS = 1 << 24


@dataclasses.dataclass(frozen=True)
class Levels:
    """Which bands are used, and the values of each that become 0 and 255.

    8-bit images are left as they are. With no `low` and `high`, each image sets its own.
    """

    bands: Sequence[int] = ()
    low: Sequence[float] = ()
    high: Sequence[float] = ()

    def with_bands(self, bands: Sequence[int]) -> "Levels":
        """Other bands take the places, and so the levels, of the saved ones."""
        return dataclasses.replace(self, bands=bands or self.bands)

    def for_image(self, raster: Raster) -> "Levels":
        if raster.dtype == np.uint8 or self.low:
            return self
        return self._stretched([_some_values(raster)])

    def for_array(self, pixels: np.ndarray) -> "Levels":
        """In memory, 8-bit pictures are often held as other numbers, up to 1 or up to 255."""
        if (
            self.low
            or pixels.dtype.kind not in "fi"
            or not 0 <= pixels.min() <= pixels.max() <= 255
        ):
            return self
        top = 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 255
        return Levels(self.bands, [0] * 3, [top] * 3)

    def fitted(self, samples: Sequence[Sample]) -> "Levels":
        """Levels from those images of an even selection that are not 8-bit."""
        values = []
        for sample in samples[:: math.ceil(len(samples) / _MOST_IMAGES)]:
            if sample.image and may_be_deep(sample.image):
                with open_image(sample.image, self.bands) as raster:
                    if raster.dtype != np.uint8:
                        values.append(_some_values(raster))
        return self._stretched(values) if values else self

    def _stretched(self, values: list[np.ndarray]) -> "Levels":
        pool = np.concatenate(values)
        if len(pool) == 0:
            pool = np.zeros((1, 3))
        low, high = np.percentile(pool, _PERCENTILES, axis=0)
        # An image that is nearly all one value would lose its few others.
        low, high = np.where(high > low, (low, high), (pool.min(axis=0), pool.max(axis=0)))
        return Levels(self.bands, low.tolist(), np.where(high > low, high, low + 1).tolist())

    def to_bytes(self, pixels: np.ndarray) -> RGB:
        if pixels.dtype != np.uint8:
            low, high = np.array([self.low, self.high], np.float32)
            stretched = (_real(pixels) - low) * (255 / (high - low))
            pixels = np.nan_to_num(stretched.clip(0, 255)).round().astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _real(pixels: np.ndarray) -> np.ndarray:
    return (np.abs(pixels) if np.iscomplexobj(pixels) else pixels).astype(np.float32)


def _some_values(raster: Raster) -> np.ndarray:
    """Valid pixels from evenly spaced rows, as (count, 3)."""
    width, height = raster.size
    rows = np.unique(np.linspace(0, height - 1, 128).astype(int)).tolist()
    lines = [raster.read(0, row, width, row + 1)[0, :: width // 2048 + 1] for row in rows]
    values = _real(np.concatenate(lines))
    values = values[np.isfinite(values).all(axis=1) & (values != raster.nodata).any(axis=1)]
    return np.broadcast_to(values, (len(values), 3))


def read_window(
    raster: Raster, levels: Levels, window: Sequence[int], size: tuple[int, int]
) -> RGB:
    """The pixels of `window` (left, top, right, bottom), resized to `size` (width, height)."""
    left, top, right, bottom = window
    strips = min(size[1], math.ceil((right - left) * (bottom - top) / _STRIP_PIXELS))
    rows = np.linspace(0, size[1], strips + 1).round().astype(int).tolist()
    method = cv2.INTER_AREA if size[0] < right - left else cv2.INTER_LINEAR
    parts = []
    for first, last in itertools.pairwise(rows):
        y0, y1 = (top + round(row * (bottom - top) / size[1]) for row in (first, last))
        pixels = levels.to_bytes(raster.read(left, y0, right, y1))
        parts.append(cv2.resize(pixels, (size[0], last - first), interpolation=method))
    return np.concatenate(parts)
