"""Joins other tools' detections on tiles into detections on whole images."""

import dataclasses
import re
from urllib.parse import unquote

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections
from rotdet.errors import InputError
from rotdet.labels.formats.base import ImageLabels
from rotdet.labels.results import Results, by_image, joined

TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d*)?)__(\d+)___(\d+)")
_SMALLEST_TILE_SIZE = 32


def _place(part: ImageLabels) -> tuple[str, tuple[float, float, float]]:
    """The image that a tile was cut from, and the tile's scale, left and top."""
    tile = TILE_NAME.fullmatch(part.image.stem)
    if tile is None or float(tile[2]) == 0:
        raise InputError(
            f"{part.file.path}: {part.image.stem!r} is not named <image>__<scale>__<left>___<top>. "
            "Only results on such tiles need merging."
        )
    # mmrotate writes the tile's size there, with offsets in the pixels of the image it cut.
    scale = 1.0 if float(tile[2]) >= _SMALLEST_TILE_SIZE else float(tile[2])
    return tile[1], (scale, float(tile[3]), float(tile[4]))


def merge_tiles(results: Results, iou_threshold: float) -> tuple[list[str], dict[str, Detections]]:
    """The classes, and each image's detections after NMS, from those on its tiles."""
    for part in results.parts:
        scored = len(part.fields.get("scores", ())) == len(part.names)
        if results.first_numbers or results.kind == "icdar" or part.normalised or not scored:
            raise InputError(
                f"{part.file.path}: merging needs class names, scores and corners in pixels, as "
                "in DOTA's Task1_<class>.txt files or rotdet's JSON."
            )
    written = dict.fromkeys([*results.classes, *(n for part in results.parts for n in part.names)])
    classes = [unquote(name) if results.kind == "dota" else name for name in written]
    indices = {name: index for index, name in enumerate(written)}
    found, part_of = joined(results.parts, indices, classes, [None] * len(results.parts))
    places = list(map(_place, results.parts))
    numbers = {name: index for index, name in enumerate(dict.fromkeys(name for name, _ in places))}
    images = np.array([numbers[name] for name, _ in places], int)[part_of]
    moves = np.array([move for _, move in places]).reshape(-1, 1, 3)[part_of]
    found = dataclasses.replace(found, corners=(found.corners + moves[..., 1:]) / moves[..., :1])
    groups = images * len(classes) + found.labels
    kept = geometry.scene_nms(found.corners, found.scores, iou_threshold, groups)
    merged = by_image(found[kept], images[kept], len(numbers))
    return classes, dict(zip(numbers, merged, strict=True))
