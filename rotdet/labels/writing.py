"""Writes detections as JSON, DOTA, ICDAR, YOLO or GeoJSON files."""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections
from rotdet.errors import InputError
from rotdet.files import escape_name
from rotdet.images.rasters import TIFF_SUFFIXES, open_gdal
from rotdet.labels.formats.base import coordinates


class Predicted(NamedTuple):
    name: str
    found: Detections
    image: Path | None = None
    size: tuple[int, int] | None = None


Files = Iterator[tuple[str, str]]  # Names and contents.


def _json(images: Sequence[Predicted], classes: Sequence[str]) -> Files:
    def entry(image: Predicted) -> dict[str, Any]:
        found = image.found
        columns = {
            "class": found.names,
            "score": found.scores.round(8).tolist(),
            "box": found.boxes.round(4).tolist(),
            "corners": found.corners.round(3).tolist(),
        }
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return {
            "name": image.name,
            "file": str(image.image),
            "size": image.size,
            "detections": rows,
        }

    yield "detections.json", json.dumps({"classes": classes, "images": list(map(entry, images))})


def _dota(images: Sequence[Predicted], classes: Sequence[str]) -> Files:
    lines: list[list[str]] = [[] for _ in classes]
    for name, found, *_ in images:
        one_line = " ".join(name.splitlines())
        rows = zip(
            found.labels.tolist(), found.scores.tolist(), coordinates(found.corners, 3), strict=True
        )
        for label, score, xy in rows:
            lines[label].append(f"{one_line} {score:.12g} {' '.join(xy)}\n")
    for name, own in zip(classes, lines, strict=True):
        yield escape_name(f"Task1_{name}.txt"), "".join(own)


def _icdar(images: Sequence[Predicted], classes: Sequence[str]) -> Files:
    for name, found, *_ in images:
        # The server refuses a file with any outline that is not clockwise, in whole pixels.
        corners = geometry.order_corners(found.corners.round())
        rows = coordinates(corners[geometry.signed_area(corners) > 0])
        yield escape_name(f"res_{name}.txt"), "".join(",".join(xy) + "\n" for xy in rows)


def _yolo(images: Sequence[Predicted], classes: Sequence[str]) -> Files:
    for name, found, _, size in images:
        rows = zip(found.labels, coordinates(found.corners / size, 8), found.scores, strict=True)
        text = "".join(f"{label} {' '.join(xy)} {score:.8g}\n" for label, xy, score in rows)
        yield f"labels/{escape_name(name)}.txt", text
    yield "classes.txt", "".join(f"{name}\n" for name in classes)


def _to_longitude_latitude(image: Path, corners: np.ndarray) -> np.ndarray:
    """A GeoTIFF's pixel positions in WGS 84. Raises if the image has no place on the map."""
    import rasterio.transform
    import rasterio.warp

    missing = InputError(f"{image}: is not a georeferenced TIFF. Choose another --format.")
    if image.suffix.lower() not in TIFF_SUFFIXES:
        raise missing
    with open_gdal(image) as source:
        # Radar scenes are often placed by ground control points instead of a transform.
        placement, system = (source.transform, source.crs) if source.crs else source.gcps
        if not system:
            raise missing
        if corners.size == 0:
            return corners
        columns, rows = corners.reshape(-1, 2).T
        x, y = rasterio.transform.xy(placement, rows, columns, offset="ul")
        degrees = rasterio.warp.transform(system, "EPSG:4326", x, y)
    return np.stack(degrees, axis=-1).reshape(corners.shape)


def _geojson(images: Sequence[Predicted], classes: Sequence[str]) -> Files:
    for name, found, image, _ in images:
        assert image is not None
        # With y up, a positive area is the counter-clockwise ring that RFC 7946 asks for.
        rings = geometry.order_corners(_to_longitude_latitude(image, found.corners))
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring[[0, 1, 2, 3, 0]].tolist()]},
                "properties": {"class": label, "score": round(score, 6)},
            }
            for ring, label, score in zip(
                rings.round(9), found.names, found.scores.tolist(), strict=True
            )
        ]
        collection = {"type": "FeatureCollection", "features": features}
        yield f"{escape_name(name)}.geojson", json.dumps(collection)


WRITERS: dict[str, Callable[[Sequence[Predicted], Sequence[str]], Files]] = {
    "json": _json,
    "dota": _dota,
    "icdar": _icdar,
    "yolo": _yolo,
    "geojson": _geojson,
}


_SUBMISSION = "submission.zip"
_SUBMITTED = ("dota", "icdar")


def file_names(images: Sequence[Predicted], classes: Sequence[str], kind: str) -> list[str]:
    """The files that `write_detections` would write. Raises if it could not."""
    empty = [image._replace(found=image.found[:0]) for image in images]
    return [name for name, _ in WRITERS[kind](empty, classes)] + [_SUBMISSION] * (
        kind in _SUBMITTED
    )


def write_detections(
    images: Sequence[Predicted], classes: Sequence[str], kind: str, folder: Path
) -> None:
    """Writes the files and, for DOTA and ICDAR, the flat zip of them that their servers take."""
    written = []
    for name, text in WRITERS[kind](images, classes):
        written.append(folder / name)
        written[-1].parent.mkdir(parents=True, exist_ok=True)
        written[-1].write_text(text, encoding="utf-8", newline="\n")
    if kind in _SUBMITTED:
        with zipfile.ZipFile(
            folder / _SUBMISSION, "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive:
            for path in written:
                archive.write(path, path.name)
