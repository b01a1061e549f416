"""GeoJSON, GeoPackage and Shapefile as layers of shapes with attributes."""

import contextlib
import json
import re
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotdet.errors import InputError
from rotdet.images.georeference import LONGITUDE_LATITUDE, short_name
from rotdet.labels.formats.base import LabelError, LabelFile
from rotdet.labels.formats.documents import load_json

# A file's first bytes, and the endings of the files that hold the rest of it.
_BINARY = {
    ".gpkg": (b"SQLite format 3\0", (".gpkg-wal",)),
    ".shp": (b"\0\0\x27\x0a", (".shx", ".dbf", ".prj", ".cpg")),
}


class Layer(NamedTuple):
    name: str
    crs: str | None  # None if the file does not say.
    shapes: np.ndarray  # Of Shapely's geometries.
    columns: dict[str, list[Any]]  # A value for each shape, or None.


def beside(path: Path, endings: Sequence[str]) -> list[Path]:
    """The files that exist with these endings in place of the suffix, in either case."""
    options = ((path.with_suffix(e), path.with_suffix(e.upper())) for e in endings)
    return [found for pair in options if (found := next(filter(Path.is_file, pair), None))]


def _checked_crs(name: object) -> str:
    # Only a code or WKT: a PROJ string can name files to read.
    if isinstance(name, str) and re.match(r"[\w:/.\- ]+$|\w+\[", name):
        with contextlib.suppress(InputError):
            return short_name(name)
    raise LabelError("its CRS is not one that is known. Save it in another, such as EPSG:4326.")


def _geojson(file: LabelFile) -> Layer:
    # Not through GDAL, which would download a CRS that the file links to.
    import shapely

    document, number = load_json(file), 0
    try:
        features = [document] if document["type"] == "Feature" else list(document["features"])
        stated = document.get("crs") and document["crs"]["properties"]
        shapes, columns = np.full(len(features), None), {}
        for number, feature in enumerate(features, 1):
            if feature["geometry"]:
                shapes[number - 1] = shapely.from_geojson(json.dumps(feature["geometry"]))
            for key, value in (feature.get("properties") or {}).items():
                if key not in columns:
                    columns[key] = [None] * len(features)
                columns[key][number - 1] = value
    except (AttributeError, KeyError, TypeError, shapely.errors.ShapelyError):
        what = f"feature {number} is not valid GeoJSON" if number else "is not a FeatureCollection"
        raise LabelError(
            f"{what}. Expected features with a `geometry` of closed rings of numbers, and "
            "`properties`."
        ) from None
    crs = None
    if stated:
        crs = _checked_crs(stated.get("name", stated.get("code")) if type(stated) is dict else None)
    elif (np.abs(shapely.get_coordinates(shapes)) <= (360, 90)).all():
        crs = LONGITUDE_LATITUDE
    return Layer(file.path.stem, crs, shapes, columns)


def _refuse_queries(package: Path) -> None:
    """GDAL would run a view's query, which can take for ever, and open what a table links to."""
    with contextlib.closing(sqlite3.connect(package)) as database:
        listed = database.execute("SELECT lower(name), type, sql FROM sqlite_master").fetchall()
        computed = {
            name
            for name, kind, sql in listed
            if kind == "view"
            or (kind == "table" and not re.match(r"CREATE TABLE|.* USING rtree\([\w, ]+\)$", sql))
        }
        if not any(name.startswith("gpkg_") for name in computed):
            layers = database.execute("SELECT lower(table_name) FROM gpkg_contents")
            computed &= {name for (name,) in layers}
    if computed:
        raise LabelError(
            f"{min(computed)[:40]!r} is a query, not a table. Export the labels to a new file."
        )


def _binary(file: LabelFile) -> list[Layer]:
    import pyogrio.raw
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    suffix = file.path.suffix.lower()
    start, endings = _BINARY[suffix]
    kind = "a Shapefile" if suffix == ".shp" else "a GeoPackage"
    damaged = LabelError(f"cannot be read as {kind}. Save it again from a GIS, such as QGIS.")
    # GDAL picks a driver by the content, and some drivers open whatever the file names.
    if not file.content.startswith(start):
        raise damaged
    if suffix == ".shp" and len(beside(file.path, (".shx", ".dbf"))) < 2:
        raise LabelError("needs its .shx and .dbf files beside it. Copy them too.")
    layers = []
    # A copy, because SQLite writes beside a database that it reads.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        copy = Path(folder, f"labels{suffix}")
        copy.write_bytes(file.content)
        for part in beside(file.path, endings):
            shutil.copyfile(part, copy.with_suffix(part.suffix.lower()))
        try:
            if suffix == ".gpkg":
                _refuse_queries(copy)
            for name in [name for name, geometry in pyogrio.list_layers(copy) if geometry]:
                about, _, shapes, values = pyogrio.raw.read(copy, name, datetime_as_string=True)
                stated = about["crs"] and "undefined" not in about["crs"][:40].lower()
                columns = {
                    key: [None if value != value else value for value in column.tolist()]
                    for key, column in zip(about["fields"], values, strict=True)
                }
                crs = _checked_crs(about["crs"]) if stated else None
                title = name if suffix == ".gpkg" else file.path.stem
                layers.append(Layer(title, crs, shapely.from_wkb(shapes), columns))
        except (
            DataLayerError,
            DataSourceError,
            UnicodeError,
            LookupError,
            shapely.errors.ShapelyError,
            sqlite3.Error,
        ):
            raise damaged from None
    return layers


def read_layers(file: LabelFile) -> list[Layer]:
    return _binary(file) if file.path.suffix.lower() in _BINARY else [_geojson(file)]


def geojson_text(layer: Layer) -> str:
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {key: column[row] for key, column in layer.columns.items()},
        }
        for row, shape in enumerate(layer.shapes)
    ]
    document: dict[str, Any] = {"type": "FeatureCollection"}
    if layer.crs != LONGITUDE_LATITUDE:
        # RFC 7946 has only degrees. GIS programs still follow this member of the 2008 format.
        name = re.sub(r"^(\w+):(\w+)$", r"urn:ogc:def:crs:\1::\2", str(layer.crs))
        document["crs"] = {"type": "name", "properties": {"name": name}}
    return json.dumps(document | {"features": features})


def geopackage_bytes(layers: Sequence[Layer], types: dict[str, type]) -> bytes:
    """`types` gives each column's NumPy type, which an empty layer could not show."""
    import pyogrio.raw
    import shapely

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.gpkg")
        for layer in layers:
            is_cut = (shapely.get_num_geometries(layer.shapes) > 1).any()
            pyogrio.raw.write(
                str(path),
                shapely.to_wkb(layer.shapes),
                [np.array(column, types[key]) for key, column in layer.columns.items()],
                list(layer.columns),
                layer=layer.name,
                driver="GPKG",
                geometry_type="MultiPolygon" if is_cut else "Polygon",
                promote_to_multi=bool(is_cut),
                crs=layer.crs,
                dataset_options={"VERSION": "1.2"},  # Older GIS programs warn of later ones.
            )
        return path.read_bytes()
