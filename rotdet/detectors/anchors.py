"""Anchor boxes."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The turn, in each convention, of an anchor whose sides are exchanged.
_QUARTER_TURNS = {"oc": -math.pi / 2, "le90": -math.pi / 2, "le135": math.pi / 2}


def _written(boxes: Any, convention: str, xp: Any) -> Any:
    """The same upright rectangles as mmrotate 1.x writes them.

    It measures their sides between corners in float32, so rounding decides whether a square is
    turned. Its weights were trained on that pattern.
    """
    centres, sides, theta = boxes[:, :2], boxes[:, 2:4], boxes[:, 4:]
    measured = (centres + sides / 2) - (centres - sides / 2)
    turned = (measured[:, :1] <= measured[:, 1:]) | (convention == "oc")
    exchanged = [centres, sides[:, 1:], sides[:, :1], theta + _QUARTER_TURNS[convention]]
    return xp.where(turned, xp.concatenate(exchanged, axis=1), boxes)


def namespace_for(grids: Sequence[Sequence[int]]) -> Any:
    """NumPy, which makes constants, unless an export has left the size of the image open."""
    return jnp if any(map(jax.export.is_symbolic_dim, itertools.chain(*grids))) else np


@dataclasses.dataclass(frozen=True)
class Anchors:
    """The anchors of one cell. With no `angles` (degrees) they are horizontal."""

    size: float = 4.0  # In strides.
    scales: int = 3  # Sizes per octave.
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    angles: tuple[float, ...] = ()
    offset: float = 0.5  # From a cell's top left corner to its anchors' centre, in strides.
    convention: str = ""  # That in which they are written, if any.

    @property
    def per_cell(self) -> int:
        return self.scales * len(self.ratios) * max(1, len(self.angles))

    def boxes(
        self, pyramid_levels: Sequence[int], grids: Sequence[tuple[int, ...]]
    ) -> Float[np.ndarray, "anchors 5"]:
        """Every anchor of maps with `grids` of (rows, columns), in the order of `DenseHead`."""
        sizes = self.size * 2 ** (np.arange(self.scales) / self.scales)
        cell = np.array(
            [
                (0, 0, size * math.sqrt(ratio), size / math.sqrt(ratio), math.radians(angle))
                for size, ratio, angle in itertools.product(sizes, self.ratios, self.angles or (0,))
            ]
        )
        xp, boxes = namespace_for(grids), []
        for level, grid in zip(pyramid_levels, grids, strict=True):
            y, x = (xp.arange(count)[:, None, None] + self.offset for count in grid)
            centres = x * np.eye(5)[0] + y[:, None] * np.eye(5)[1]
            boxes.append(((centres + cell) * np.array([2**level] * 4 + [1])).reshape(-1, 5))
        anchors = xp.concatenate(boxes).astype(np.float32)
        return _written(anchors, self.convention, xp) if self.convention else anchors

    def for_maps(
        self, pyramid_levels: Sequence[int], maps: Sequence[Array]
    ) -> Float[Array, "batch anchors 5"]:
        boxes = self.boxes(pyramid_levels, [x.shape[1:3] for x in maps])
        return jnp.broadcast_to(boxes, (maps[0].shape[0], *boxes.shape))

    def strides(
        self, pyramid_levels: Sequence[int], maps: Sequence[Array]
    ) -> Float[Array, " anchors"]:
        counts = [x.shape[1] * x.shape[2] * self.per_cell for x in maps]
        xp = namespace_for([counts])
        parts = [
            xp.full(count, 2.0**level) for count, level in zip(counts, pyramid_levels, strict=True)
        ]
        return jnp.asarray(xp.concatenate(parts))
