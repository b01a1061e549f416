"""Joins other tools' detections on tiles into detections on whole images."""

import numpy as np

from rotdet import geometry
from rotdet.data.records import Detections
from rotdet.errors import InputError
from rotdet.labels.results import TILE_NAME, Results, group_by_image

_SMALLEST_TILE_SIZE = 32


def merge_tiles(results: Results, iou_threshold: float) -> dict[str, Detections]:
    """Moves detections on `<image>__<scale>__<left>___<top>` to their images, and applies NMS."""
    if results.kind in ("yolo", "icdar"):
        raise InputError("Merging needs DOTA's Task1_<class>.txt files or rotdet's JSON.")
    places = {}
    for name in dict.fromkeys(results.images):
        tile = TILE_NAME.fullmatch(name)
        if tile is None or float(tile[2]) == 0:
            source = results.sources[results.classes[results.images.index(name)]]
            raise InputError(f"{source}: {name!r} is not named <image>__<scale>__<left>___<top>.")
        # mmrotate writes the tile's size there, with offsets in the pixels of the image it cut.
        scale = 1.0 if float(tile[2]) >= _SMALLEST_TILE_SIZE else float(tile[2])
        places[name] = tile[1], (scale, float(tile[3]), float(tile[4]))
    classes = list(results.sources)
    numbering = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbering[name] for name in results.classes], int)
    images = np.array([places[name][0] for name in results.images])
    moves = np.array([places[name][1] for name in results.images]).reshape(-1, 1, 3)
    scores, corners = results.table()
    corners = (corners + moves[..., 1:]) / moves[..., :1]
    groups = np.unique(images, return_inverse=True)[1] * len(classes) + labels
    kept = geometry.scene_nms(corners, scores, iou_threshold, groups)
    return group_by_image(images[kept].tolist(), scores[kept], corners[kept], labels[kept], classes)
