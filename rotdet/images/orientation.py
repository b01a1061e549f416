"""The orientation tag of EXIF and TIFF, which says how to turn the stored pixels upright."""

from typing import NamedTuple

import numpy as np

TAG = 274


class Orientation(NamedTuple):
    """Stored pixels become upright by exchanging the axes, and then mirroring."""

    tag: int
    stored_size: tuple[int, int]

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        width, height = self.stored_size
        return (height, width) if self.tag > 4 else (width, height)

    @property
    def _mirrored(self) -> tuple[bool, bool]:
        return self.tag in (2, 3, 6, 7), self.tag in (3, 4, 7, 8)

    def upright_pixels(self, pixels: np.ndarray) -> np.ndarray:
        across, down = (-1 if mirrored else 1 for mirrored in self._mirrored)
        return (pixels.swapaxes(0, 1) if self.tag > 4 else pixels)[::down, ::across]

    def upright_points(self, points: np.ndarray) -> np.ndarray:
        points = points[..., ::-1] if self.tag > 4 else points
        return np.where(self._mirrored, self.size - points, points)

    def stored_points(self, points: np.ndarray) -> np.ndarray:
        points = np.where(self._mirrored, self.size - points, points)
        return points[..., ::-1] if self.tag > 4 else points


def valid_tag(value: object) -> int:
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
