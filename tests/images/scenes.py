"""Georeferenced test images, and geodesy that shares nothing with rotdet's."""

import numpy as np
import rasterio
import rasterio.warp
from rasterio.transform import Affine

UTM = "EPSG:32633"


def utm_at(east=340_000, north=6_655_000):
    """Pixels of 2 m, at 60 degrees north."""
    return Affine(2, 0, east, 0, -2, north)


def write_raster(path, pixels=None, **profile):
    pixels = np.zeros((48, 64, 3), np.uint8) if pixels is None else np.atleast_3d(pixels)
    height, width, count = pixels.shape
    profile = {"crs": UTM, "transform": utm_at(), "dtype": pixels.dtype, **profile}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as tiff:
        tiff.write(np.moveaxis(pixels, -1, 0))
    return path


def box(x, y, length, width, angle):
    """Corners, with a long side first."""
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    turned = (corners.real * length + 1j * corners.imag * width) / 2 * np.exp(1j * angle)
    return np.stack([x + turned.real, y + turned.imag], axis=-1)


def reprojected(points, source, target):
    return np.transpose(rasterio.warp.transform(source, target, *np.transpose(points)))


def ground_offsets(degrees):
    """Metres east and north from the first point to the others, by WGS 84's radii of curvature."""
    radius, eccentricity_squared = 6378137, 0.00669437999
    latitude = np.radians(degrees[:, 1].mean())
    shrink = 1 - eccentricity_squared * np.sin(latitude) ** 2
    east = radius / shrink**0.5 * np.cos(latitude)
    north = radius * (1 - eccentricity_squared) / shrink**1.5
    return np.radians((degrees[1:] - degrees[0] + 180) % 360 - 180) * [east, north]
