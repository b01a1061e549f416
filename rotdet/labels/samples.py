"""Turns what label files say into samples: sized by their images, with clean quadrilaterals."""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Problem, Sample
from rotdet.errors import InputError
from rotdet.images.rasters import read_header
from rotdet.labels.formats import FORMATS
from rotdet.labels.formats.base import ImageLabels
from rotdet.labels.formats.shapes import enclosing_corners
from rotdet.labels.pairing import Entry
from rotdet.labels.upright import on_the_axes

_LARGEST_FRACTION = 1.5
_HANDFUL = 5  # So many rotated boxes may all be upright by chance.


def _has_four_corners(outline: Sequence[float]) -> bool:
    """A closed ring repeats its first."""
    return len(outline) == 8 or (len(outline) == 10 and outline[:2] == outline[8:])


def quadrilaterals(
    labelled: Sequence[ImageLabels], scales: Sequence[tuple[int, int]]
) -> tuple[Float[np.ndarray, "objects 4 2"], Bool[np.ndarray, " objects"]]:
    """The scaled corners of all the images' objects, and which of them enclose any area.

    Four points are kept as labelled, clockwise and with the same first edge. More or fewer become
    their smallest box.
    """
    outlines = [outline for labels in labelled for outline in labels.outlines]
    counts = [len(labels.outlines) for labels in labelled]
    scale = np.repeat(np.reshape(scales, (-1, 2)), np.array(counts, int), axis=0)
    for index in [index for index, outline in enumerate(outlines) if len(outline) != 8]:
        outline = outlines[index]
        if _has_four_corners(outline):
            outlines[index] = outline[:8]
        else:
            fitted = enclosing_corners(np.reshape(outline, (-1, 2)) * scale[index]) / scale[index]
            outlines[index] = fitted.ravel().tolist()
    points = np.fromiter(itertools.chain.from_iterable(outlines), float, 8 * len(outlines))
    given = points.reshape(-1, 4, 2) * scale[:, None]
    corners = geometry.order_corners(given)
    backwards = (corners[:, 3] == given[:, 1]).all(axis=1)
    corners[backwards] = np.roll(corners[backwards], 1, axis=1)
    extent = geometry.bounds(corners)
    reach = (extent[:, 2:] - extent[:, :2]).sum(axis=1)
    return corners, geometry.signed_area(corners) > 1e-9 * reach**2


def _fill_in(objects: Objects, labelled: Sequence[ImageLabels], starts: Sequence[int]) -> None:
    """Sets every field that the readers gave, in the objects of all the images."""
    for labels, start in zip(labelled, starts, strict=False):
        for field, values in labels.fields.items():
            column = vars(objects)[field]
            for row, value in values.items():
                column[start + row] = value


def image_problem(image: Path, error: InputError) -> Problem:
    return Problem(image, None, str(error).removeprefix(f"{image}: "), fatal=True)


def _measure(
    labels: ImageLabels, image: Path | None, apply_exif: bool, problems: list[Problem]
) -> tuple[tuple[int, int] | None, bool]:
    """The image's size as the labels see it, and whether its EXIF rotation applies."""
    if image is None:
        return labels.size, apply_exif
    try:
        size, orientation = read_header(image)
    except InputError as error:
        problems.append(image_problem(image, error))
        return labels.size, apply_exif
    if apply_exif and orientation > 4 and size[0] != size[1]:
        if labels.size != size:
            size = size[1], size[0]
        else:
            message = "its labels give the size before EXIF rotation, so it is not rotated."
            problems.append(Problem(image, None, message))
            return size, False
    if labels.size and labels.size != size:
        message = "gives the size of {} as {} x {}, but it is {} x {}. Check with inspect --draw."
        problems.append(
            Problem(labels.file.path, None, message.format(image.name, *labels.size, *size))
        )
    return size, apply_exif


def _are_all_upright(corners: np.ndarray) -> bool:
    return len(corners) > _HANDFUL and bool(on_the_axes(corners).all())


def _rectangles(points: np.ndarray) -> np.ndarray:
    """Which sets of four points, in any order, are roughly the corners of a rectangle."""
    arms = points - points.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(arms, axis=2)
    opposite = np.linalg.norm(arms[:, :1] + arms[:, 1:], axis=2).min(axis=1)
    return np.maximum(opposite, np.ptp(lengths, axis=1)) < 0.1 * lengths.mean(axis=1)


def _columns_are_unpaired(labelled: Sequence[ImageLabels]) -> bool:
    """Whether the numbers make rectangles only as `x1 x2 x3 x4 y1 y2 y3 y4`."""
    outlines = (one for labels in labelled for one in labels.outlines if len(one) == 8)
    rows = np.reshape(list(itertools.islice(outlines, 200)), (-1, 8))
    if len(rows) < 2 or _rectangles(rows.reshape(-1, 2, 4).swapaxes(1, 2)).mean() < 0.8:
        return False
    return bool(_rectangles(rows.reshape(-1, 4, 2)).mean() < 0.2)


def make_samples(
    entries: Sequence[Entry],
    names: dict[Entry, str],
    numbers: dict[str, int],
    problems: list[Problem],
) -> list[Sample]:
    """A sample for each entry of one source and format. `numbers` are those of the class names."""
    labelled = [entry.labels for entry in entries]
    images = [entry.image.path if entry.image else None for entry in entries]
    apply_exif = entries[0].format not in FORMATS or FORMATS[entries[0].format].apply_exif
    measured = [
        _measure(*pair, apply_exif, problems) for pair in zip(labelled, images, strict=True)
    ]
    sizes = zip(labelled, measured, strict=True)
    scales = [size if labels.normalised and size else (1, 1) for labels, (size, _) in sizes]
    if _columns_are_unpaired(labelled):
        message = (
            "its corners seem to be `x1 x2 x3 x4 y1 y2 y3 y4`. Write them as `x1 y1 ... x4 y4`."
        )
        first = next(labels for labels in labelled if labels.outlines)
        problems.append(Problem(first.file.path, first.lines[0], message, fatal=True))
    corners, solid = quadrilaterals(labelled, scales)
    classes = np.array([numbers[name] for labels in labelled for name in labels.names], int)
    objects = Objects(corners, classes)
    starts = [0, *itertools.accumulate(len(labels.names) for labels in labelled)]
    _fill_in(objects, labelled, starts)
    ordered = [_has_four_corners(outline) for labels in labelled for outline in labels.outlines]
    objects.has_front[:] &= np.array(ordered, bool) & ~objects.upright
    for row in np.flatnonzero(~solid).tolist():
        owner = bisect.bisect_right(starts, row) - 1
        path, line = labelled[owner].file.path, labelled[owner].lines[row - starts[owner]]
        problems.append(Problem(path, line, "skipped an object whose points enclose no area."))
    objects, starts = objects[solid], np.r_[0, np.cumsum(solid)][starts].tolist()
    if _are_all_upright(objects.corners):  # They were drawn so, whatever the format can hold.
        objects.upright[:] = True
    in_pixels = [labels for labels in labelled if labels.outlines and not labels.normalised]
    if in_pixels and not any(max(map(max, one.outlines)) > _LARGEST_FRACTION for one in in_pixels):
        message = "the corners look like fractions of the image. This format needs pixels."
        problems.append(Problem(in_pixels[0].file.path, in_pixels[0].lines[0], message, fatal=True))
    return [
        Sample(
            names[entries[index]],
            objects[starts[index] : starts[index + 1]],
            labels.file.path,
            images[index],
            size,
            exif,
            labels.image.name if labels.shares_file else "",
            normalised=labels.normalised and size is None,
        )
        for index, (labels, (size, exif)) in enumerate(zip(labelled, measured, strict=True))
    ]
