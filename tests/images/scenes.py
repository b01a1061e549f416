"""Georeferenced test images, and geodesy that shares nothing with rotdet's."""

import cv2
import numpy as np
import pyogrio.raw
import rasterio
import rasterio.warp
import shapely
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


def write_layer(path, shapes, crs=UTM, layer=None, **columns):
    """Saves Shapely geometries, or rings, in the format of the suffix. `kind` is the `class`."""
    shapes = [shapely.Polygon(s) if isinstance(s, np.ndarray) else s for s in shapes]
    path.parent.mkdir(parents=True, exist_ok=True)
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(np.array(shapes, object)),
        [np.array(v, object if isinstance(v[0], str) else None) for v in columns.values()],
        [name.replace("kind", "class") for name in columns],
        layer=layer,
        geometry_type="Unknown",
        crs=crs,
    )
    return path


def in_utm(pixels, east=340_000, north=6_655_000):
    return pixels * [2, -2] + [east, north]


def write_map_data(folder):
    """Two GeoTIFFs in UTM, and one GeoPackage in degrees that labels both."""
    rings, ships = [], [box(40, 30, 40, 12, 0.5), box(90, 90, 36, 12, 2)]
    pixels = np.full((128, 128, 3), 30, np.uint8)
    cv2.fillPoly(pixels, np.round(ships).astype(np.int32), (230, 220, 210))
    for name, north in (("north", 6_655_000), ("south", 6_654_000)):
        write_raster(folder / f"{name}.tif", pixels, transform=utm_at(north=north))
        rings += [reprojected(in_utm(ship, north=north), UTM, "EPSG:4326") for ship in ships]
    write_layer(folder / "ships.gpkg", rings, "EPSG:4326", kind=["ship"] * 4)
    return folder
