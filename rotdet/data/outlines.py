"""Turns the outlines in label files into clean quadrilaterals."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from rotdet import geometry
from rotdet.data.formats.base import Sheet

_MOST_HULL_POINTS = 64


def _enclosing_corners(outline: Sequence[float], scale: np.ndarray) -> np.ndarray:
    points = np.reshape(outline, (-1, 2)) * scale
    if len(points) > _MOST_HULL_POINTS:
        import cv2

        hull = cv2.convexHull((points - points[0]).astype(np.float32), returnPoints=False)
        points = points[hull.ravel()]
    return geometry.to_corners(geometry.from_points(points))


def quadrilaterals(
    sheets: Sequence[Sheet], scales: Sequence[tuple[int, int]]
) -> tuple[Float[np.ndarray, "objects 4 2"], Bool[np.ndarray, " objects"]]:
    """The scaled corners of all the sheets' objects, and which of them enclose any area.

    Four points are kept as labelled, in clockwise order. More or fewer become their smallest box.
    """
    outlines = [outline for sheet in sheets for outline in sheet.outlines]
    scale = np.repeat(np.reshape(scales, (-1, 2)), [len(s.outlines) for s in sheets], axis=0)
    for index, outline in enumerate(outlines):
        if len(outline) == 10 and outline[:2] == outline[8:]:  # A closed ring.
            outlines[index] = outline[:8]
        elif len(outline) != 8:
            fitted = _enclosing_corners(outline, scale[index]) / scale[index]
            outlines[index] = fitted.ravel().tolist()
    corners = geometry.order_corners(np.array(outlines).reshape(-1, 4, 2) * scale[:, None])
    extent = geometry.bounds(corners)
    reach = (extent[:, 2:] - extent[:, :2]).sum(axis=1)
    return corners, geometry.signed_area(corners) > 1e-9 * reach**2
