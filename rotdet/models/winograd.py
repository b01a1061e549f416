"""3x3 convolutions by Winograd's F(4x4, 3x3) (arXiv:1509.09308), with a quarter of the products.

A CPU's convolutions are bound by arithmetic, so this about halves their time. It needs float32,
and then errs by about 1e-5 of the largest output.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TILE = 4
_PATCH = _TILE + 2


def _transforms() -> tuple[np.ndarray, ...]:
    """For patches, kernels and results: polynomials taken at five points and at infinity."""

    def evaluation(terms: int) -> np.ndarray:
        finite = np.vander([0, 1, -1, 2, -0.5], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(evaluation(_PATCH)).T, evaluation(3), evaluation(_TILE).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis)


_OF_PATCHES, _OF_KERNELS, _OF_RESULTS = _transforms()


def _grid(shape: tuple[int, ...]) -> tuple[int, int, int]:
    return shape[0], math.ceil(shape[1] / _TILE), math.ceil(shape[2] / _TILE)


def count_tiles(shape: tuple[int, ...]) -> int:
    return math.prod(_grid(shape))


def _mix(matrix: np.ndarray, x: Array) -> Array:
    return (matrix @ x.reshape(len(x), -1)).reshape(len(matrix), *x.shape[1:])


def _windows(x: Array, margin: int) -> Array:
    """Each tile with a margin, as (positions, tiles, channels), and zeros outside the map."""
    _, height, width, channels = x.shape
    side = _TILE + 2 * margin
    i, j, image, row, column = np.indices((side, side, *_grid(x.shape)), np.int32)
    row, column = _TILE * row + i - margin, _TILE * column + j - margin
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    pixel = np.where(inside, (image * height + row) * width + column, 0).reshape(side**2, -1)
    # XLA copies whole rows here, but single numbers if the map is padded first.
    taken = (
        x.reshape(-1, channels).at[pixel].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
    return taken * inside.reshape(*pixel.shape, 1).astype(x.dtype)


def _assemble(tiles: Array, shape: tuple[int, ...]) -> Array:
    count, rows, columns = _grid(shape)
    whole = tiles.reshape(_TILE, _TILE, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return whole.reshape(count, _TILE * rows, _TILE * columns, -1)[:, : shape[1], : shape[2]]


def _fold(patches: Array, within: int, across: int) -> Array:
    """Adds each patch's margins along one axis to the neighbouring tiles."""

    def margin(at: int, to: int, tiles_on: int) -> Array:
        padding = [(0, 0, 0)] * patches.ndim
        padding[within], padding[across] = (to, _TILE - 1 - to, 0), (tiles_on, -tiles_on, 0)
        return lax.pad(lax.slice_in_dim(patches, at, at + 1, axis=within), 0.0, padding)

    own = lax.slice_in_dim(patches, 1, _PATCH - 1, axis=within)
    return own + margin(0, _TILE - 1, -1) + margin(_PATCH - 1, 0, 1)


def _spectra(x: Array, kernel: Array) -> tuple[Array, Array]:
    return _mix(_OF_PATCHES, _windows(x, 1)), _mix(
        _OF_KERNELS, kernel.reshape(9, *kernel.shape[2:])
    )


def convolve(x: Array, kernel: Array) -> Array:
    """(batch, rows, columns, in) with (3, 3, in, out), at stride 1 and padded with zeros."""
    patches, filters = _spectra(x, kernel)
    return _assemble(_mix(_OF_RESULTS, patches @ filters), x.shape)


def gradients(x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    """Those of `convolve`. Autodiff would turn its gathers into slow scatters."""
    patches, filters = _spectra(x, kernel)
    products = _mix(_OF_RESULTS.T, _windows(cotangent, 0))
    by_kernel = _mix(_OF_KERNELS.T, jnp.einsum("pti,pto->pio", patches, products))
    by_patch = _mix(_OF_PATCHES.T, jnp.einsum("pto,pio->pti", products, filters))
    by_patch = by_patch.reshape(_PATCH, _PATCH, *_grid(x.shape), -1)
    return _assemble(_fold(_fold(by_patch, 0, 3), 1, 4), x.shape), by_kernel.reshape(kernel.shape)
