"""Labels on a map: polygons in any CRS, in GeoJSON, GeoPackage or Shapefile."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotdet import geometry
from rotdet.data.records import Sample
from rotdet.files import escape_name
from rotdet.images.georeference import (
    LONGITUDE_LATITUDE,
    Georeference,
    MapObjects,
    with_longitudes_near,
)
from rotdet.labels.formats import map_files
from rotdet.labels.formats.base import ImageLabels, LabelError, LabelFile, OutputImage
from rotdet.labels.formats.map_features import Feature, features_of
from rotdet.labels.formats.map_files import Layer
from rotdet.labels.formats.map_pairing import Outlines, Rasters, pair, share_inside
from rotdet.labels.formats.shapes import enclosing_corners

SUFFIXES = (".geojson", ".gpkg", ".shp", ".json")
_COMPANIONS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".qmd", ".qml", ".sbn", ".sbx", ".shp.xml")
_COLUMN_TYPES: dict[str, type] = {
    "image": object,
    "class": object,
    "score": float,
    "difficult": bool,
    **dict.fromkeys(("east", "north", "length_m", "width_m", "bearing"), float),
}


def is_labels(file: LabelFile) -> bool:
    if file.path.suffix.lower() != ".json":
        return file.path.suffix.lower() in SUFFIXES
    return re.search(rb'"type"\s*:\s*"Feature(Collection)?"', file.content[:4096]) is not None


def companions(path: Path) -> list[Path]:
    """The other files that a GIS saves with a label file."""
    return map_files.beside(path, (*_COMPANIONS, ".gpkg-wal", ".gpkg-shm"))


class _PairedLayer(NamedTuple):
    file: LabelFile
    name: str
    is_namesake: bool  # Named after a raster.
    features: list[Feature]
    outlines: dict[Path, Outlines]

    @property
    def is_classless(self) -> bool:
        return bool(self.outlines and self.features) and not self.features[0].name


def _crs_of(layer: Layer, file: LabelFile, rasters: Rasters, namesakes: set[Path]) -> str:
    if layer.crs:
        return layer.crs
    systems = {rasters.places[raster].crs for raster in namesakes or rasters.places}
    if len(systems) > 1:
        raise LabelError("gives no CRS, and the rasters have several. Save it with its CRS.")
    file.note(f"gives no CRS, so it is read in the rasters' own, {min(systems)[:40]}.")
    return min(systems)


def _paired(
    file: LabelFile, layer: Layer, features: list[Feature], rasters: Rasters, claimed: set[Path]
) -> _PairedLayer:
    named = rasters.named_in(layer.name) or rasters.named_in(file.path.stem)
    namesakes = {raster for raster in named if raster in rasters.places}
    if features and rasters.errors:
        raise LabelError(f"may label an image that cannot be read. {rasters.errors[0]}")
    if features and not rasters.places:
        raise LabelError(
            "holds map coordinates, but no image in the data has a CRS and a place in it. "
            "Put the GeoTIFFs in the same folder, or one below it."
        )
    outlines: dict[Path, Outlines] = {}
    if features:
        crs = _crs_of(layer, file, rasters, namesakes)
        outlines = pair(features, crs, file.path, namesakes, rasters, claimed)
        placed = set().union(*outlines.values())
        if lost := [feature for row, feature in enumerate(features) if row not in placed]:
            file.note(
                f"labels that lie on no raster of theirs: {len(lost)} of {len(features)}, such as "
                f"feature {lost[0].number} of the layer {layer.name!r}."
            )
    elif namesakes and not len(layer.shapes):
        outlines = {raster: {} for raster in rasters.nearest(namesakes, file.path)[0]}
    for own in outlines.values():
        for row, outline in own.items():
            _refuse_separate_parts(features[row], outline)
    return _PairedLayer(file, layer.name, bool(namesakes), features, outlines)


def _refuse_separate_parts(feature: Feature, outline: np.ndarray) -> None:
    """Parts that touch, as those cut at longitude 180 do, are one object."""
    import shapely

    if len(feature.rings) > 1:
        parts = np.split(outline, np.cumsum([len(ring) for ring in feature.rings[:-1]]))
        grown = [shapely.multipoints(part).convex_hull.buffer(0.5) for part in parts]
        if shapely.get_num_geometries(shapely.union_all(grown)) > 1:
            raise LabelError(
                f"feature {feature.number} has parts that lie apart, which may be one object or "
                "several. In QGIS, use Multipart to singleparts, or Convex hull."
            )


def _refuse_unclear_layers(layers: Sequence[_PairedLayer]) -> None:
    """A layer without classes is a class itself, unless it may be an area or a batch of work."""
    classless = [layer for layer in layers if layer.is_classless]
    names_on = defaultdict(set)
    for layer in classless:
        for raster in layer.outlines:
            names_on[raster].add(_layer_class(layer))
    several = len(set().union(*names_on.values())) > 1
    by_area = several and all(len(names) == 1 for names in names_on.values())
    if classless and (by_area or any(x.features and x.features[0].name for x in layers)):
        fix = "Add a `class` attribute or, if it holds no labels, move it out of the data."
        classless[0].file.note(f"the layer {classless[0].name!r} has no classes. {fix}", fatal=True)


def _layer_class(layer: _PairedLayer) -> str:
    return "object" if layer.is_namesake else layer.name


def _refuse_copies(layers: Sequence[_PairedLayer]) -> None:
    first: dict[object, _PairedLayer] = {}
    for layer in layers:
        if layer.features:
            twin = first.setdefault(layer.file.path.with_suffix(""), layer)
            if twin.file is not layer.file:
                message = f"may be a copy of {twin.file.path}. Keep or rename one."
                layer.file.note(message, fatal=True)


def read(files: Sequence[LabelFile], images: Sequence[Path]) -> list[ImageLabels]:
    """The labels of each raster that has any, in its pixels. Problems go to their files."""
    rasters, found, layers = Rasters(images), [], []
    for file in files:
        with file.at(None):
            found += [(file, x, features_of(x, file)) for x in map_files.read_layers(file)]
    names = {name for file, layer, _ in found for name in (file.path.stem, layer.name)}
    claimed = set().union(*map(rasters.named_in, names))
    # An `image` attribute that names none of the rasters means something else.
    names_rasters = any(map(rasters.called, {f.image for *_, own in found for f in own}))
    for file, layer, features in found:
        meant = features if names_rasters else [f._replace(image="") for f in features]
        with file.at(None):
            layers.append(_paired(file, layer, meant, rasters, claimed))
    _refuse_unclear_layers(layers)
    _refuse_copies(layers)
    drawn = [layer for layer in layers if layer.features]
    if drawn and not any(layer.outlines for layer in drawn):
        fix = "Check the layer's CRS in a GIS, and that east or longitude comes first."
        drawn[0].file.note(f"no label lies on a raster. {fix}", fatal=True)
    return _by_raster(layers, rasters)


def _facing(outline: np.ndarray, bearing: float, place: Georeference) -> np.ndarray:
    """Four corners, starting with the side that is nearest to a compass bearing."""
    if len(outline) != 4:
        outline = enclosing_corners(outline)
    corners = geometry.order_corners(outline)
    orders = np.stack([np.roll(corners, -first, axis=0) for first in range(4)])
    turns = place.measure(orders, None, fronts=True).bearings - bearing
    return orders[np.cos(np.radians(turns)).argmax()]


def _by_raster(layers: Sequence[_PairedLayer], rasters: Rasters) -> list[ImageLabels]:
    labelled: dict[Path, ImageLabels] = {}
    for layer in layers:
        for raster, outlines in layer.outlines.items():
            size = rasters.places[raster].size
            labels = labelled.setdefault(raster, ImageLabels(layer.file, raster, size))
            for row, outline in outlines.items():
                feature = layer.features[row]
                # As on a tile, a sliver of a neighbour's object counts neither for nor against.
                is_own = layer.is_namesake or feature.image or share_inside(outline, size) >= 0.5
                name = feature.name or _layer_class(layer)
                ignore = feature.ignore or not is_own
                has_front = None
                if feature.bearing is not None and np.isfinite(outline).all():
                    outline = _facing(outline, feature.bearing, rasters.places[raster])
                    has_front = True
                points = outline.ravel().tolist()
                labels.add(points, name, ignore, scores=feature.score, has_front=has_front)
    return list(labelled.values())


def label_columns(sample: Sample, classes: Sequence[str]) -> dict[str, list[Any]]:
    scores = sample.objects.scores
    return {
        "image": [sample.name] * len(sample.labels),
        "class": [classes[label] for label in sample.labels],
        "score": [None if np.isnan(score) else round(score, 6) for score in scores.tolist()],
        "difficult": sample.ignore.tolist(),
    }


def ground_columns(ground: MapObjects, fronts: bool) -> dict[str, list[Any]]:
    return {
        "east": ground.centres[:, 0].round(9).tolist(),
        "north": ground.centres[:, 1].round(9).tolist(),
        "length_m": ground.lengths.round(4).tolist(),
        "width_m": ground.widths.round(4).tolist(),
        "bearing": (ground.bearings.round(2) % (360 if fronts else 180)).tolist(),
    }


def _polygons(ground: MapObjects) -> np.ndarray:
    """As RFC 7946 asks: counter-clockwise, and cut in two where they cross longitude 180."""
    import shapely

    corners = ground.corners
    in_degrees = ground.crs == LONGITUDE_LATITUDE
    if in_degrees:
        corners = with_longitudes_near(corners, corners[:, :, 0].max(axis=1, keepdims=True))
    shapes = shapely.polygons(corners.round(9))
    backwards = shapely.polygons(corners[:, [1, 0, 3, 2]].round(9))  # With the same first edge.
    shapes = np.where(shapely.is_ccw(shapely.get_exterior_ring(shapes)), shapes, backwards)
    for row in np.flatnonzero(in_degrees & (corners[:, :, 0] > 180).any(axis=1)):
        copies = (shapely.polygons(corners[row] - (turn, 0)).convex_hull for turn in (0, 360))
        halves = (copy.intersection(shapely.box(-180, -90, 180, 90)) for copy in copies)
        shapes[row] = shapely.MultiPolygon(
            [shapely.geometry.polygon.orient(h) for h in halves if h.area]
        )
    return shapes


def _layer(sample: OutputImage, classes: Sequence[str], crs: str | None) -> Layer:
    ground = Georeference.of(sample.picture).measure(sample.corners, crs, sample.has_headings)
    columns = label_columns(sample, classes) | ground_columns(ground, sample.has_headings)
    return Layer(sample.name, ground.crs, _polygons(ground), columns)


def geojson(
    samples: Sequence[OutputImage], classes: Sequence[str], crs: str | None = None
) -> Iterator[tuple[str, str]]:
    """A file for each image."""
    for sample in samples:
        text = map_files.geojson_text(_layer(sample, classes, crs))
        yield escape_name(f"{sample.name}.geojson"), text


def geopackage(
    samples: Sequence[OutputImage], classes: Sequence[str], crs: str | None = None
) -> Iterator[tuple[str, bytes]]:
    """One file, with a layer for each CRS."""
    by_crs = defaultdict(list)
    for sample in samples:
        layer = _layer(sample, classes, crs)
        by_crs[layer.crs].append(layer)
    layers = [
        Layer(
            "objects" if number == 1 else f"objects_{number}",
            system,
            np.concatenate([part.shapes for part in parts]),
            {k: [*itertools.chain(*(part.columns[k] for part in parts))] for k in _COLUMN_TYPES},
        )
        for number, (system, parts) in enumerate(by_crs.items(), 1)
    ]
    if layers:
        yield "objects.gpkg", map_files.geopackage_bytes(layers, _COLUMN_TYPES)
