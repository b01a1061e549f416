"""What `rotdet inspect` says about a data set."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from rotdet import geometry
from rotdet.console import say
from rotdet.data.objects import Objects
from rotdet.data.records import Dataset, Problem, Sample
from rotdet.errors import InputError
from rotdet.images.rasters import check_complete, open_image
from rotdet.labels.samples import image_problem

QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}
ANGLE_EDGES = range(-90, 91, 15)
_MOST_SHOWN = 5
_PIXELS_DECODED, _IMAGES_DECODED = 50_000_000, 500
_TWINS_IOU = 0.8
_MOST_NEIGHBOURS = 200  # Keeps the search for twins linear, however objects are piled up.


def _upright_note(dataset: Dataset) -> list[Problem]:
    samples = dataset.samples
    upright = np.concatenate([np.zeros(0, bool), *(sample.objects.upright for sample in samples)])
    if not upright.any():
        return []
    first = next(sample for sample in samples if sample.objects.upright.any())
    message = (
        f"{upright.sum()} of the {len(upright)} objects are labelled as upright boxes, such as "
        "those here. A model learns angles from them only with --set data.angles=learn."
    )
    return [Problem(first.label_file, None, message)]


def say_problems(dataset: Dataset) -> None:
    # Notes on whole groups of files first: they say what is left out.
    notes = _upright_note(dataset) + sorted(dataset.problems, key=lambda note: not note.files)
    for note in notes[:_MOST_SHOWN]:
        say(f"Note: {note}")
    if len(notes) > _MOST_SHOWN:
        say(f"Note: `rotdet inspect` lists {len(notes) - _MOST_SHOWN} more.")


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, float]:
    figures = np.quantile(values, list(QUANTILES.values())).round(2).tolist()
    return dict(zip(QUANTILES, figures, strict=True))


def _to_decode(samples: Sequence[Sample]) -> set[Sample]:
    """All the images of a small data set, or an even selection that takes a second or two."""
    small = [s for s in samples if s.image and s.size and math.prod(s.size) <= _PIXELS_DECODED]
    pixels = sum(math.prod(sample.size or ()) for sample in small)
    return set(small[:: math.ceil(max(1, pixels / _PIXELS_DECODED, len(small) / _IMAGES_DECODED))])


def _image_problems(
    dataset: Dataset, decoded: Collection[Sample], bands: Sequence[int]
) -> list[Problem]:
    """The images that training would refuse. Damage inside a file shows only if it is decoded."""
    problems, broken = [], {problem.file for problem in dataset.problems if problem.fatal}
    for sample in dataset.samples:
        if sample.image and not (broken and sample.image in broken):
            try:
                check_complete(sample.image, bands)
                if sample in decoded:
                    with open_image(sample.image, bands) as raster:
                        raster.read(0, 0, *raster.size)
            except InputError as error:
                problems.append(image_problem(sample.image, error))
    return problems


def _outside(samples: Sequence[Sample], corners: np.ndarray, owners: np.ndarray) -> list[Problem]:
    sizes = np.array([sample.size or (np.inf, np.inf) for sample in samples]).reshape(-1, 2)[owners]
    extent = geometry.bounds(corners)
    outside = ((extent[:, 2:] <= 0) | (extent[:, :2] >= sizes)).any(axis=1) & (sizes[:, 0] < np.inf)
    message = "{} objects lie wholly outside the image {}."
    return [
        Problem(samples[i].label_file, None, message.format(count, samples[i].name))
        for i, count in Counter(owners[outside].tolist()).items()
    ]


def _labelled_twice(
    samples: Sequence[Sample], boxes: np.ndarray, owners: np.ndarray
) -> list[Problem]:
    """Objects whose boxes nearly coincide. A detector finds one, so the other is always missed."""
    # Sorted along a line that no row of objects is likely to follow, twins lie close together.
    position = boxes[:, :2] @ (np.cos(1.0), np.sin(1.0))
    order = np.lexsort((position, owners))
    boxes, owners, position = boxes[order], owners[order], position[order]
    reach = boxes[:, 2] * (1 - _TWINS_IOU)
    is_twin = np.zeros(len(boxes), bool)
    rows = np.arange(len(boxes))
    for step in range(1, _MOST_NEIGHBOURS + 1):
        rows = rows[rows + step < len(boxes)]
        rows = rows[
            (owners[rows + step] == owners[rows])
            & (position[rows + step] - position[rows] <= reach[rows])
        ]
        near = rows[np.hypot(*(boxes[rows + step, :2] - boxes[rows, :2]).T) <= reach[rows]]
        if len(near):
            is_twin[near + step] |= geometry.iou(boxes[near], boxes[near + step]) >= _TWINS_IOU
    examples = dict(zip(owners[is_twin].tolist(), boxes[is_twin, :2].tolist(), strict=True))
    problems = []
    for owner, count in Counter(owners[is_twin].tolist()).items():
        x, y = (round(value, 2) for value in examples[owner])
        message = (
            f"objects labelled twice in {samples[owner].name}: {count}, such as the one at "
            f"{x:g}, {y:g}. Keep one label of each."
        )
        problems.append(Problem(samples[owner].label_file, None, message))
    return problems


def _counts(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    objects = Objects.joined([sample.objects for sample in samples])
    per_class = np.bincount(objects.labels, minlength=len(classes)).tolist()
    return {
        "images": len(samples),
        "objects": len(objects),
        "ignored": int(objects.ignore.sum()),
        "upright": int(objects.upright.sum()),
        "empty": sum(len(sample.labels) == 0 for sample in samples),
        "missing_images": sum(sample.image is None for sample in samples),
        "classes": {name: count for name, count in zip(classes, per_class, strict=False) if count},
    }


def summarise(dataset: Dataset, bands: Sequence[int] = ()) -> dict[str, Any]:
    """Counts, the spread of sizes and angles, and every problem, ready to print as JSON."""
    samples = dataset.samples
    corners = np.concatenate([np.zeros((0, 4, 2)), *(sample.corners for sample in samples)])
    counts = np.array([len(sample.labels) for sample in samples], int)
    owners = np.repeat(np.arange(len(samples)), counts)
    boxes = geometry.from_points(corners)
    in_pixels = np.array([not sample.normalised for sample in samples], bool)[owners]
    _, _, long, short, theta = boxes[in_pixels].T
    measures = {
        "image width": [sample.size[0] for sample in samples if sample.size],
        "image height": [sample.size[1] for sample in samples if sample.size],
        "objects per image": counts,
        "long side": long,
        "short side": short,
        "aspect ratio": long / short,
    }
    decoded = _to_decode(samples)
    problems = [
        *dataset.problems,
        *_upright_note(dataset),
        *_outside(samples, corners, owners),
        *_labelled_twice(samples, boxes, owners),
        *_image_problems(dataset, decoded, bands),
    ]
    return {
        "format": dataset.format,
        "classes": list(dataset.classes),
        "splits": {name: _counts(split, dataset.classes) for name, split in dataset.splits.items()},
        "lists": {name: len(members) for name, members in dataset.lists.items()},
        "sizes": {name: _spread(values) for name, values in measures.items() if len(values)},
        "angles": np.histogram(np.degrees(theta), ANGLE_EDGES)[0].tolist(),
        "decoded": len(decoded),
        "problems": [
            {**p._asdict(), "file": str(p.file), "files": list(map(str, p.files))} for p in problems
        ],
    }
