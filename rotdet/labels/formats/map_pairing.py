"""Finds the rasters that a layer's features label: by place, then by name and folder."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from rotdet.data.records import unique_names
from rotdet.errors import InputError
from rotdet.images.georeference import LONGITUDE_LATITUDE, Georeference, reproject
from rotdet.labels.formats.base import LabelError
from rotdet.labels.formats.map_features import Feature

type Outlines = dict[int, np.ndarray]  # In one raster's pixels, by the index of their feature.


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.casefold()))


def _balls(groups: Sequence[np.ndarray], crs: str) -> np.ndarray:
    """The x, y, z and radius of a ball round each group of points, on a globe of radius 1.

    Unlike boxes of degrees, these need no special case at longitude 180 or the poles.
    """
    degrees = np.nan_to_num(reproject(np.concatenate(groups), crs, LONGITUDE_LATITUDE))
    east, north = np.radians(degrees).T
    points = np.stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], 1
    )
    starts = np.cumsum([0, *map(len, groups[:-1])])
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    return np.column_stack([(low + high) / 2, 0.6 * np.linalg.norm(high - low, axis=1)])


def _squares(balls: np.ndarray) -> np.ndarray:
    import shapely

    x, y, _, radius = balls.T
    return shapely.box(x - radius, y - radius, x + radius, y + radius)


def share_inside(outline: np.ndarray, size: tuple[int, int]) -> float:
    import shapely

    if outline.min() >= 0 and (outline <= size).all():
        return 1
    if not np.isfinite(outline).all():
        return 0
    hull = shapely.multipoints(outline).convex_hull
    return hull.intersection(shapely.box(0, 0, *size)).area / hull.area if hull.area else 0


class Rasters:
    """The images that have a place on the map, indexed by that place and by name."""

    def __init__(self, images: Sequence[Path]) -> None:
        import shapely

        self.places: dict[Path, Georeference] = {}
        self.errors: list[InputError] = []
        self._by_name: dict[tuple[str, ...], set[Path]] = defaultdict(set)
        for image, unique in zip(images, unique_names(images), strict=True):
            for name in (image.name, image.stem, unique):
                self._by_name[_words(name)].add(image)
            try:
                if place := Georeference.find(image):
                    self.places[image] = place
            except InputError as error:
                self.errors.append(error)
        self._paths = list(self.places)
        grid = np.mgrid[0:1:3j, 0:1:3j].reshape(2, -1).T
        frames = [place.to_map(grid * place.size) for place in self.places.values()]
        self._balls = _balls(frames, LONGITUDE_LATITUDE) if frames else np.zeros((0, 4))
        self._ball_of = dict(zip(self._paths, self._balls, strict=True))
        self._tree = shapely.STRtree(_squares(self._balls))

    def called(self, name: str) -> set[Path]:
        return self._by_name.get(_words(name.replace("\\", "/").rpartition("/")[2]), set())

    def named_in(self, name: str) -> set[Path]:
        """Those with the longest name that is part of this one, as quay is of quay_labels."""
        words = _words(unquote(name))[:30]
        for length in range(len(words), 0, -1):
            for start in range(len(words) - length + 1):
                if found := self._by_name.get(words[start : start + length]):
                    return found
        return set()

    def nearest(self, rasters: Collection[Path], file: Path) -> list[list[Path]]:
        """Rasters in groups, starting with those whose folders share most words with `file`."""
        own, groups = set(_words(str(file.with_suffix("")))), defaultdict(list)
        for raster in sorted(rasters):
            folder = set(_words(str(raster.parent)))
            groups[len(own & folder), raster.parent == file.parent].append(raster)
        return [groups[key] for key in sorted(groups, reverse=True)]

    def under(self, features: Sequence[Feature], crs: str) -> dict[Path, Outlines]:
        """Each raster that some features lie on, with their outlines."""
        points = [np.concatenate(feature.rings) for feature in features]
        balls = _balls(points, crs)
        rows, near = self._tree.query(_squares(balls))
        gaps = np.linalg.norm(balls[rows, :3] - self._balls[near, :3], axis=1)
        close = gaps <= balls[rows, 3] + self._balls[near, 3]
        candidates = defaultdict(list)
        for row, index in zip(rows[close].tolist(), near[close].tolist(), strict=True):
            candidates[self._paths[index]].append(row)
        found: dict[Path, Outlines] = defaultdict(dict)
        for raster, own in candidates.items():
            place = self.places[raster]
            pixels = place.to_pixels(np.concatenate([points[row] for row in own]), crs)
            ends = np.cumsum([len(points[row]) for row in own])
            for row, outline in zip(own, np.split(pixels, ends[:-1]), strict=True):
                if share_inside(outline, place.size) > 0:
                    found[raster][row] = outline
        return found

    def refuse_twins(self, labelled: dict[Path, Outlines]) -> None:
        """Ships and cars move, so one place's labels need not hold for another image of it."""
        first: dict[tuple[int, ...], Path] = {}
        for raster, outlines in labelled.items():
            twin = first.setdefault(tuple(outlines), raster)
            ball, other = self._ball_of[raster], self._ball_of[twin]
            if twin != raster and np.abs(ball - other).max() < 0.05 * ball[3]:
                raise LabelError(
                    f"fits both {twin} and {raster}, which show the same place. Name the file "
                    "after the one that it labels, or give that name in an `image` attribute."
                )


def pair(
    features: Sequence[Feature],
    crs: str,
    file: Path,
    namesakes: set[Path],
    rasters: Rasters,
    claimed: Collection[Path],
) -> dict[Path, Outlines]:
    """The rasters that a layer labels. `claimed` ones have a layer that is named after them."""
    under = rasters.under(features, crs)
    meant = [rasters.called(feature.image) for feature in features]
    namesakes = namesakes.union(*meant)
    for raster, outlines in under.items():
        for row in [r for r in outlines if features[r].image and raster not in meant[r]]:
            del outlines[row]
    others = {r for r in under if r not in namesakes and not (namesakes and r in claimed)}
    labelled: dict[Path, Outlines] = {}
    placed: set[int] = set()
    for group in (*rasters.nearest(namesakes & under.keys(), file), *rasters.nearest(others, file)):
        # A farther group is meant only if it holds a feature that no nearer one does.
        taken = {raster: under[raster] for raster in group if under[raster]}
        rows = set().union(*taken.values())
        if not rows <= placed:
            rasters.refuse_twins(taken)
            labelled |= taken
            placed |= rows
    return labelled
