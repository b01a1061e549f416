"""Joins other tools' detections on tiles into detections on whole images."""

import dataclasses
import re
from urllib.parse import unquote

from rotdet import geometry
from rotdet.data.records import Detections
from rotdet.errors import InputError
from rotdet.labels.formats.base import ImageLabels
from rotdet.labels.results import Results, gather

TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d*)?)__(\d+)___(\d+)")
_SMALLEST_TILE_SIZE = 32


def _on_whole_image(part: ImageLabels) -> tuple[str, ImageLabels]:
    tile = TILE_NAME.fullmatch(part.image.stem)
    if tile is None or float(tile[2]) == 0:
        raise InputError(
            f"{part.file.path}: {part.image.stem!r} is not named <image>__<scale>__<left>___<top>. "
            "Only results on such tiles need merging."
        )
    # mmrotate writes the tile's size there, with offsets in the pixels of the image it cut.
    scale = 1.0 if float(tile[2]) >= _SMALLEST_TILE_SIZE else float(tile[2])
    offset = float(tile[3]), float(tile[4])
    moved = [[(x + offset[i % 2]) / scale for i, x in enumerate(xy)] for xy in part.outlines]
    return tile[1], dataclasses.replace(part, outlines=list(moved))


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
    images: dict[str, int] = {}
    owners, parts = [], []
    for name, part in map(_on_whole_image, results.parts):
        owners.append(images.setdefault(name, len(images)))
        parts.append(part)
    indices = {name: index for index, name in enumerate(written)}
    found = gather(parts, owners, len(images), indices, classes, [None] * len(parts))
    return classes, {
        name: own[geometry.scene_nms(own.corners, own.scores, iou_threshold, own.labels)]
        for name, own in zip(images, found, strict=True)
    }
