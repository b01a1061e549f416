"""Turns any raster into the RGB bytes that a network takes."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from rotdet.data.records import Sample
from rotdet.errors import InputError
from rotdet.images.rasters import Raster, open_image

RGB = UInt8[np.ndarray, "height width 3"]
Values = Float[np.ndarray, "count 3"]

_PERCENTILES = (0.1, 99.9)
_FEWEST_IMAGES, _MOST_IMAGES, _MOST_PIXELS = 8, 64, 1e8  # To fit a model's levels to.
_STRIP_PIXELS = 1 << 24
_DEPTHS = (10, 11, 12, 14, 16)
# What white is in the usual kinds of image: fractions, bytes, and sensors' depths.
_WHITES = (1, 255, *(2**bits - 1 for bits in _DEPTHS))
_SHIFTED_WHITES = tuple(255 << (bits - 8) for bits in _DEPTHS)


@dataclasses.dataclass(frozen=True)
class Levels:
    """Which bands are used, and the values of each that become 0 and 255.

    A model's levels have `low` and `high` if it was trained on images of more than 8 bits.
    `for_image` settles the levels of one image.
    """

    bands: Sequence[int] = ()
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    # The median byte of the darkest training image, and of a typical one.
    brightness: Sequence[float] = dataclasses.field(default=(4, 255), compare=False)
    reason: str = ""  # Why they were chosen. Levels that have one are settled.

    def __str__(self) -> str:
        """Such as "0 to 4095 (the range that it fills)". Empty if bytes are used as they are."""
        spans = [f"{low:g} to {high:g}" for low, high in zip(self.low, self.high, strict=True)]
        text = ", ".join(spans if len(set(spans)) > 1 else spans[:1])
        return f"{text} ({self.reason})" if text and self.reason else text

    def with_bands(self, bands: Sequence[int]) -> "Levels":
        """Other bands take the places, and so the levels, of the saved ones."""
        return dataclasses.replace(self, bands=bands or self.bands)

    def with_limits(self, limits: Sequence[float]) -> "Levels":
        """The user's own levels, if any: black and white, once or for each of three bands."""
        if len(limits) == 0:
            return self
        pairs = np.reshape(limits, (-1, 2)) if len(limits) in (2, 6) else None
        if pairs is None or not np.isfinite(pairs).all() or (pairs[:, 0] >= pairs[:, 1]).any():
            raise InputError(
                f"Levels are {','.join(f'{limit:g}' for limit in limits)}. Give the values of "
                "black and white, the lower first, such as 0,4095, or a pair for each of 3 bands."
            )
        return self._settled(pairs[:, 0], pairs[:, 1], "as set")

    def for_image(self, raster: Raster) -> "Levels":
        """The levels that show this image most as the training images were shown."""
        if self.reason:
            return self
        if raster.dtype == np.uint8:
            return dataclasses.replace(self, low=(), high=(), reason="8 bits")
        values = _some_values(raster)
        white = _white_of_widened_bytes(values)
        if white is None and raster.file is None and raster.dtype.kind in "fi":
            # In memory, pictures are often resized or blended, as numbers up to 1 or up to 255.
            white = _white_above(values, _WHITES[:2])
        if self.low and not _is_other_kind(values, white, max(self.high)):
            return dataclasses.replace(self, reason="as in training")
        if white:
            return self._settled(0, white, "an 8-bit picture in wider numbers")
        return self._for_values(values, raster.bits)

    def fitted(self, samples: Sequence[Sample]) -> "Levels":
        """A model's levels, from an even selection of its training images."""
        shallow, deep, bits = [], [], set()
        pixels = sum(math.prod(sample.size or ()) for sample in samples)
        every = min(pixels / _MOST_PIXELS, len(samples) / _FEWEST_IMAGES)
        for sample in samples[:: math.ceil(max(1, every, len(samples) / _MOST_IMAGES))]:
            if sample.image:
                with open_image(sample.image, self.bands) as raster:
                    values = _some_values(raster)
                if raster.dtype == np.uint8:
                    shallow.append(np.median(values))
                else:
                    deep.append(values)
                    bits.add(raster.bits)
        levels = Levels(self.bands)
        if deep:
            pool = np.concatenate(deep)
            if white := _white_of_widened_bytes(pool):
                levels = levels._settled(0, white, "")
            else:
                levels = levels._for_values(pool, bits.pop() if len(bits) == 1 else None)
        medians = shallow + [levels._median_byte(values) for values in deep]
        brightness = np.percentile(medians, (0, 50)).tolist() if medians else levels.brightness
        return dataclasses.replace(levels, brightness=brightness, reason="")

    def _settled(self, low: float | np.ndarray, high: float | np.ndarray, reason: str) -> "Levels":
        lows, highs = (np.full(3, limit, float).tolist() for limit in (low, high))
        return dataclasses.replace(self, low=lows, high=highs, reason=reason)

    def _median_byte(self, values: Values) -> float:
        return float(np.median(self.to_bytes(values[None])))

    def _for_values(self, values: Values, bits: int | None) -> "Levels":
        """The whole range of their depth, unless it is unclear or would leave them too dark."""
        darkest, typical = self.brightness
        declared = bits in _DEPTHS and values.max() > 1
        white = 2**bits - 1 if bits and declared else _white_above(values, _WHITES)
        if white and (declared or values.max() >= 0.9 * white):
            whole = self._settled(0, white, "the whole range of its depth")
            if whole._median_byte(values) >= max(darkest, 1):
                return whole
        low, high = np.percentile(values, _PERCENTILES, axis=0)
        # An image that is nearly all one value would lose its few others.
        low, high = np.where(high > low, (low, high), (values.min(axis=0), values.max(axis=0)))
        span = np.where(high > low, high - low, 1)
        # With few bright things in view, as on open sea, percentiles would blow up the background.
        excess = self._settled(low, low + span, "")._median_byte(values) / max(typical, 1)
        if excess > 1:
            span = np.maximum(span, np.minimum(span * excess, values.max(axis=0) - low))
            return self._settled(low, low + span, "to match the training images' brightness")
        return self._settled(low, low + span, "its 0.1th to 99.9th percentile")

    def to_bytes(self, pixels: np.ndarray) -> RGB:
        if pixels.dtype != np.uint8 or (self.low and self.reason):
            low, high = np.array([self.low, self.high], np.float32)
            stretched = (_real(pixels) - low) * (255 / (high - low))
            pixels = np.nan_to_num(stretched.clip(0, 255)).round().astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _white_above(values: Values, whites: Sequence[int]) -> int | None:
    brightest = values.max() if values.min() >= 0 else math.inf
    return next((white for white in whites if brightest <= white), None)


def _white_of_widened_bytes(values: Values) -> int | None:
    """What 255 was scaled to, if all the values lie on 256 even steps."""
    distinct = np.unique(values).astype(float)
    if distinct[0] < 0 or len(distinct) > 256:
        return None
    # Whole numbers were rounded, up or down, after scaling.
    rounding = 0.999 if (distinct == distinct.round()).all() else 0
    for white in sorted(_WHITES + _SHIFTED_WHITES, reverse=bool(distinct[-1] > 1)):
        step = white / 255
        errors = np.abs(distinct - (distinct / step).round() * step)
        slack = max(step / 1000, 0 if step.is_integer() else rounding)
        if distinct[-1] <= white and errors.max() <= slack:
            return white
    return None


def _is_other_kind(values: Values, white: int | None, trained_white: float) -> bool:
    """Whether an image plainly has another range than the training images, not just other light."""
    if white == 255 and trained_white > 255:  # Any dark image has whole numbers up to 255.
        return False
    white = white or _white_above(values, [1])
    return white is not None and not white / 16 < trained_white < white * 8


def _real(pixels: np.ndarray) -> np.ndarray:
    return (np.abs(pixels) if np.iscomplexobj(pixels) else pixels).astype(np.float32)


def _some_values(raster: Raster) -> Values:
    """Pixels that have data, from evenly spaced rows. One black pixel if there are none."""
    width, height = raster.size
    rows = np.unique(np.linspace(0, height - 1, 128).astype(int)).tolist()
    lines = [raster.read(0, row, width, row + 1)[0, :: width // 2048 + 1] for row in rows]
    values = _real(np.concatenate(lines))
    values = values[np.isfinite(values).all(axis=1)]
    return np.broadcast_to(values, (len(values), 3)) if len(values) else np.zeros((1, 3))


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
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
