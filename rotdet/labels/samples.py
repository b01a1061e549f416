"""Turns what label files say into samples: sized by their images, with clean quadrilaterals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Problem, Sample
from rotdet.errors import InputError
from rotdet.images.rasters import read_header
from rotdet.labels.formats.base import ImageLabels

_MOST_HULL_POINTS = 64


def _enclosing_corners(outline: Sequence[float], scale: np.ndarray) -> np.ndarray:
    points = np.reshape(outline, (-1, 2)) * scale
    if len(points) > _MOST_HULL_POINTS:
        import cv2

        hull = cv2.convexHull((points - points[0]).astype(np.float32), returnPoints=False)
        points = points[hull.ravel()]
    return geometry.to_corners(geometry.from_points(points))


def _quadrilaterals(
    sheets: Sequence[ImageLabels], scales: Sequence[tuple[int, int]]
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


def _measure(
    sheet: ImageLabels, image: Path | None, apply_exif: bool, problems: list[Problem]
) -> tuple[tuple[int, int] | None, bool]:
    """The image's size as the labels see it, and whether its EXIF rotation applies."""
    if image is None:
        return sheet.size, apply_exif
    try:
        size, orientation = read_header(image)
    except InputError as error:
        problems.append(Problem(image, None, str(error).removeprefix(f"{image}: "), fatal=True))
        return sheet.size, apply_exif
    if apply_exif and orientation > 4 and size[0] != size[1]:
        if sheet.size != size:
            size = size[1], size[0]
        else:
            message = "its labels give the size before EXIF rotation, so it is not rotated."
            problems.append(Problem(image, None, message))
            return size, False
    if sheet.size and sheet.size != size:
        message = "gives the size of {} as {} x {}, but it is {} x {}. Check with inspect --draw."
        problems.append(
            Problem(sheet.file.path, None, message.format(image.name, *sheet.size, *size))
        )
    return size, apply_exif


def make_samples(
    sheets: list[ImageLabels],
    image_of: dict[ImageLabels, Path],
    names: dict[int, str],
    numbers: dict[str, int],
    apply_exif: bool,
    problems: list[Problem],
) -> list[Sample]:
    measured = [_measure(sheet, image_of.get(sheet), apply_exif, problems) for sheet in sheets]
    scales = [
        (s.normalised and size) or (1, 1) for s, (size, _) in zip(sheets, measured, strict=True)
    ]
    corners, solid = _quadrilaterals(sheets, scales)
    labels = np.array([numbers[name] for sheet in sheets for name in sheet.names], int)
    ignore = np.array([flag for sheet in sheets for flag in sheet.ignore], bool)
    texts = [text for sheet in sheets for text in sheet.texts or [""] * len(sheet.names)]
    objects = Objects(corners, labels, ignore, texts=np.array(texts, object))
    samples, start = [], 0
    for index, (sheet, (size, exif)) in enumerate(zip(sheets, measured, strict=True)):
        own = solid[start : start + len(sheet.names)]
        for flat in np.flatnonzero(~own):
            message = "skipped an object whose points enclose no area."
            problems.append(Problem(sheet.file.path, sheet.lines[flat], message))
        rows = start + np.flatnonzero(own)
        start += len(own)
        samples.append(
            Sample(
                names[index],
                objects[rows],
                sheet.file.path,
                image_of.get(sheet),
                size,
                exif,
                sheet.image.name if sheet.shares_file else "",
                normalised=sheet.normalised and size is None,
            )
        )
    return samples
