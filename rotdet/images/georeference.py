"""Where an image's pixels lie on the Earth, and how large things in it are."""

import dataclasses
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from rotdet.errors import InputError
from rotdet.images import gdal
from rotdet.images.orientation import Orientation
from rotdet.images.rasters import TIFF_SUFFIXES, read_header

LONGITUDE_LATITUDE = "EPSG:4326"
_MOST_CONTROL_POINTS = 1000  # A spline's cost grows with their cube.

Points = Float[np.ndarray, "*batch 2"]


@functools.lru_cache(256)
def parse_crs(crs: str) -> Any:
    """A `pyproj.CRS`, from a code such as EPSG:32633, from WKT or from a PROJ string."""
    import pyproj

    try:
        parsed = pyproj.CRS.from_user_input(crs)
        if parsed.is_geographic or parsed.is_projected:
            pyproj.Transformer.from_crs(parsed, LONGITUDE_LATITUDE)
            return parsed.to_2d()
    except pyproj.exceptions.ProjError:
        pass
    raise InputError(
        f"{crs[:60]!r} is not a known CRS for maps of the Earth. Give one such as EPSG:32633."
    )


@functools.lru_cache(256)
def short_name(crs: str) -> str:
    """Such as EPSG:32633, or WKT if it has no code."""
    code = parse_crs(crs).to_authority(min_confidence=90)
    return ":".join(code) if code else parse_crs(crs).to_wkt()


@functools.lru_cache(256)
def _transformer(source: str, target: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)


def reproject(points: Points, source: str, target: str) -> Points:
    """East comes first in every CRS. Points that `target` cannot hold become infinite."""
    if source == target:
        return points
    moved = _transformer(source, target).transform(*points.reshape(-1, 2).T.tolist())
    return np.stack(moved, axis=-1).reshape(points.shape)


def with_longitudes_near(points: Points, middle: Any, turn: float = 360) -> Points:
    """The same places, with longitudes within half a turn of `middle`."""
    turns = np.nan_to_num((points[..., 0] - middle) / turn, posinf=0, neginf=0).round()
    return np.stack([points[..., 0] - turn * turns, points[..., 1]], axis=-1)


def _geodesics(start: Points, end: Points) -> tuple[np.ndarray, np.ndarray]:
    """The bearing in degrees, and the metres, between longitudes and latitudes of shape (n, 2)."""
    import pyproj

    bearing, _, metres = pyproj.Geod(ellps="WGS84").inv(*start.T.tolist(), *end.T.tolist())
    return np.array(bearing), np.array(metres)


class Georeference:
    """Moves points between an image's upright pixels and any CRS."""

    def __init__(self, crs: str, placement: Any, orientation: Orientation) -> None:
        """`placement` is an affine transform or a list of control points, as in rasterio."""
        from rasterio.transform import Affine

        self.crs, self.size, self._orientation = short_name(crs), orientation.size, orientation
        self._plane = self.crs
        self._spline: Any = None
        if isinstance(placement, Affine):
            self._affine = np.reshape(tuple(placement), (3, 3))
        else:
            self._fit(placement[:: math.ceil(len(placement) / _MOST_CONTROL_POINTS)])

    def _fit(self, controls: Sequence[Any]) -> None:
        from rasterio.control import GroundControlPoint
        from rasterio.transform import GCPTransformer

        # Degrees jump at longitude 180 and bend near the poles, so the fit is in local metres.
        places = np.array([(point.x, point.y) for point in controls])
        longitude, latitude = reproject(places[len(places) // 2], self.crs, LONGITUDE_LATITUDE)
        self._plane = f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84"
        places = reproject(places, self.crs, self._plane)
        local = [
            GroundControlPoint(c.row, c.col, *p) for c, p in zip(controls, places, strict=True)
        ]
        self._spline = GCPTransformer(local, tps=True)

    @classmethod
    def find(cls, image: Any) -> "Georeference | None":
        """None for an array, or a file that lacks a CRS or a place in it."""
        if not isinstance(image, str | os.PathLike):
            return None
        path = Path(image)
        if path.suffix.lower() not in TIFF_SUFFIXES and not os.path.isfile(f"{path}.aux.xml"):
            return None
        with gdal.open_description(path) as source:
            crs, placement = source.crs, source.transform
            if not crs or placement.is_identity or placement.is_degenerate:
                # Radar scenes are often placed by ground control points instead.
                placement, crs = source.gcps
                spread = np.reshape([(point.col, point.row, 1) for point in placement], (-1, 3))
                if not crs or len(spread) < 3 or np.linalg.matrix_rank(spread) < 3:
                    return None
        size, tag = read_header(path)
        try:
            found = cls(crs.to_wkt(), placement, Orientation(tag, size))
        except InputError:  # A building site's own grid, or another planet.
            return None
        return found if abs(found.to_map(np.divide(found.size, 2))[1]) <= 90 else None

    @classmethod
    def of(cls, image: Any) -> "Georeference":
        """As `find`, but raises if the image has no place on the map."""
        if found := cls.find(image):
            return found
        where = image if isinstance(image, str | os.PathLike) else "The image"
        raise InputError(
            f"{where}: is not a georeferenced TIFF: it needs a CRS, and a transform or control "
            "points. Georeference it, or ask for results in pixels."
        )

    def chosen_crs(self, crs: str | None) -> str:
        """The CRS that a user means: degrees by default, and "scene" for the image's own."""
        if crs is None:
            return LONGITUDE_LATITUDE
        name = self.crs if str(crs).lower() == "scene" else short_name(str(crs))
        if not np.isfinite(self.to_map(np.array([(0, 0), self.size]), name)).all():
            raise InputError(f"An image lies outside {name[:60]}. Choose another CRS, or `scene`.")
        return name

    def to_map(self, points: Points, crs: str = LONGITUDE_LATITUDE) -> Points:
        x, y = self._orientation.stored_points(np.asarray(points, float)).reshape(-1, 2).T
        if self._spline is None:
            x, y = self._affine[:2] @ (x, y, np.ones_like(x))
        elif len(x):
            x, y = self._spline.xy(y, x, offset="ul")
        places = reproject(np.stack([x, y], axis=-1).reshape(np.shape(points)), self._plane, crs)
        return with_longitudes_near(places, 0) if crs == LONGITUDE_LATITUDE else places

    def to_pixels(self, points: Points, crs: str = LONGITUDE_LATITUDE) -> Points:
        places = reproject(np.asarray(points, float), crs, self._plane).reshape(-1, 2)
        if self._spline is not None:
            y, x = self._spline.rowcol(*places.T, op=float) if len(places) else places.T
        else:
            if (plane := parse_crs(self._plane)).is_geographic:
                middle = self._affine[0] @ (*np.divide(self._orientation.stored_size, 2), 1)
                turn = 2 * math.pi / plane.axis_info[0].unit_conversion_factor
                places = with_longitudes_near(places, middle, turn)
            x, y = np.linalg.inv(self._affine[:2, :2]) @ (places - self._affine[:2, 2]).T
        return self._orientation.upright_points(np.stack([x, y], -1).reshape(np.shape(points)))

    @property
    def pixel_size(self) -> float:
        """The side in metres of a square with the ground area of the middle pixel."""
        places = self.to_map(np.divide(self.size, 2) + np.array([[0, 0], [1, 0], [0, 1]]))
        bearings, metres = _geodesics(places[[0, 0]], places[1:])
        return math.sqrt(metres.prod() * abs(math.sin(math.radians(bearings[1] - bearings[0]))))

    def measure(
        self, corners: Float[np.ndarray, "objects 4 2"], crs: str | None, fronts: bool = False
    ) -> "MapObjects":
        """With `fronts`, bearings are those of the first edges."""
        crs, corners = self.chosen_crs(crs), np.asarray(corners, float)
        centres = corners.mean(axis=1)
        sides = self.to_map((corners + np.roll(corners, -1, axis=1)) / 2)
        middles = np.repeat(self.to_map(centres), 4, axis=0)
        bearings, metres = (a.reshape(-1, 4) for a in _geodesics(middles, sides.reshape(-1, 2)))
        spans = metres[:, :2] + metres[:, 2:]
        along = np.where(spans[:, 0] >= spans[:, 1], bearings[:, 0], bearings[:, 1])
        bearings = bearings[:, 0].round(6) % 360 if fronts else along.round(6) % 180
        places = self.to_map(corners, crs), self.to_map(centres, crs)
        return MapObjects(crs, *places, spans.max(1), spans.min(1), bearings)


@dataclasses.dataclass(frozen=True, eq=False)
class MapObjects:
    """Objects on the ground, one a row. Places are in `crs`, with east or longitude first.

    Lengths and widths are metres on the WGS 84 ellipsoid, between the middles of opposite sides.
    Bearings are degrees clockwise from true north: those of the length, from 0 up to 180, or for
    objects with a heading those of the front, from 0 up to 360.
    """

    crs: str
    corners: Float[np.ndarray, "objects 4 2"]
    centres: Float[np.ndarray, "objects 2"]
    lengths: Float[np.ndarray, " objects"]
    widths: Float[np.ndarray, " objects"]
    bearings: Float[np.ndarray, " objects"]


def on_map(
    corners: Float[np.ndarray, "objects 4 2"],
    image: Any,
    crs: str | None = None,
    fronts: bool = False,
) -> MapObjects:
    """Quadrilaterals in the pixels of the file `image`, as they lie on the ground."""
    return Georeference.of(image).measure(corners, crs, fronts)


def pixel_size(image: Any) -> float | None:
    """Metres on the ground for one pixel, or None if the image has no place on the map."""
    found = Georeference.find(image)
    return found.pixel_size if found else None
