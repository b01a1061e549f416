"""Reads feature maps between their cells. Cell i spans i to i + 1, so its value is at i + 0.5."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_CANONICAL_SIZE, _CANONICAL_LEVEL = 224, 4


def _interpolate(
    cells: Array, x: Array, y: Array, rows: Array | int, columns: Array | int, start: Array | int
) -> Array:
    """Bilinear samples of the map that lies row by row in `cells` from `start`, edges repeated."""
    x, y = jnp.clip(x - 0.5, 0, columns - 1), jnp.clip(y - 0.5, 0, rows - 1)
    left, top = jnp.floor(x).astype(int), jnp.floor(y).astype(int)
    right, bottom = jnp.minimum(left + 1, columns - 1), jnp.minimum(top + 1, rows - 1)
    across, down = ((part % 1).astype(cells.dtype)[..., None] for part in (x, y))

    def along(row: Array) -> Array:
        first = start + row * columns
        return cells[first + left] * (1 - across) + cells[first + right] * across

    return along(top) * (1 - down) + along(bottom) * down


def bilinear(
    features: Float[Array, "rows columns channels"], points: Float[Array, "*batch 2"]
) -> Float[Array, "*batch channels"]:
    """The features at (x, y) points given in cells."""
    rows, columns, channels = features.shape
    return _interpolate(
        features.reshape(-1, channels), points[..., 0], points[..., 1], rows, columns, 0
    )


def roi_align(
    maps: Sequence[Float[Array, "rows columns channels"]],
    pyramid_levels: Sequence[int],
    boxes: Float[Array, "rois 5"],
    size: int = 7,
    samples: int = 2,
) -> Float[Array, "rois size size channels"]:
    """RoIAlign of upright boxes (arXiv:1703.06870), each from the level that suits its area.

    Each bin is the mean of `samples` by `samples` points. All pyramid_levels share one gather.
    """
    cx, cy, w, h, _ = (column[:, None, None] for column in jnp.unstack(boxes, axis=-1))
    level = jnp.floor(_CANONICAL_LEVEL + jnp.log2(jnp.sqrt(w * h) / _CANONICAL_SIZE + 1e-8))
    index = jnp.clip(level, pyramid_levels[0], pyramid_levels[-1]).astype(int) - pyramid_levels[0]
    rows, columns = np.array([features.shape[:2] for features in maps]).T
    starts = np.cumsum(rows * columns) - rows * columns
    stride, *grid = (
        jnp.asarray(a)[index] for a in (2 ** np.array(pyramid_levels), rows, columns, starts)
    )
    cells = jnp.concatenate([features.reshape(-1, features.shape[-1]) for features in maps])
    steps = (jnp.arange(size * samples) + 0.5) / (size * samples) - 0.5
    x, y = jnp.broadcast_arrays((cx + w * steps) / stride, (cy + h * steps[:, None]) / stride)
    values = _interpolate(cells, x, y, *grid)
    return values.reshape(len(boxes), size, samples, size, samples, -1).mean(axis=(2, 4))
