"""What `rotdet inspect` says about a data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rotdet import geometry
from rotdet.console import say
from rotdet.data.records import Dataset, Problem, Sample
from rotdet.errors import InputError
from rotdet.images.rasters import check_complete

QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}
ANGLE_EDGES = range(-90, 91, 15)
_MOST_SHOWN = 5


def say_problems(dataset: Dataset) -> None:
    for problem in dataset.problems[:_MOST_SHOWN]:
        say(f"Note: {problem}")
    if len(dataset.problems) > _MOST_SHOWN:
        say(f"Note: `rotdet inspect` lists {len(dataset.problems) - _MOST_SHOWN} more.")


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, float]:
    figures = np.quantile(values, list(QUANTILES.values())).round(2).tolist()
    return dict(zip(QUANTILES, figures, strict=True))


def _image_problems(samples: Sequence[Sample], known: Sequence[Problem]) -> list[Problem]:
    problems, broken = [], {problem.file for problem in known if problem.fatal}
    for sample in samples:
        if sample.image and sample.image not in broken:
            try:
                check_complete(sample.image)
            except InputError as error:
                message = str(error).removeprefix(f"{sample.image}: ")
                problems.append(Problem(sample.image, None, message, fatal=True))
        if sample.size and len(sample.labels):
            extent = geometry.bounds(sample.corners)
            if outside := ((extent[:, 2:] <= 0) | (extent[:, :2] >= sample.size)).any(axis=1).sum():
                message = f"{outside} objects lie wholly outside the image {sample.name}."
                problems.append(Problem(sample.label_file, None, message))
    return problems


def _counts(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    labels = np.concatenate([sample.labels for sample in samples])
    per_class = np.bincount(labels, minlength=len(classes)).tolist()
    return {
        "images": len(samples),
        "objects": len(labels),
        "ignored": sum(int(sample.ignore.sum()) for sample in samples),
        "empty": sum(len(sample.labels) == 0 for sample in samples),
        "missing_images": sum(sample.image is None for sample in samples),
        "classes": {name: count for name, count in zip(classes, per_class, strict=False) if count},
    }


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Counts, the spread of sizes and angles, and every problem, ready to print as JSON."""
    samples = dataset.samples
    measured = [sample.corners for sample in samples if not sample.normalised]
    corners = np.concatenate([np.zeros((0, 4, 2)), *measured])
    _, _, long, short, theta = geometry.from_points(corners).T
    measures = {
        "image width": [sample.size[0] for sample in samples if sample.size],
        "image height": [sample.size[1] for sample in samples if sample.size],
        "objects per image": [len(sample.labels) for sample in samples],
        "long side": long,
        "short side": short,
        "aspect ratio": long / short,
    }
    problems = dataset.problems + _image_problems(samples, dataset.problems)
    return {
        "format": dataset.format,
        "classes": list(dataset.classes),
        "splits": {name: _counts(split, dataset.classes) for name, split in dataset.splits.items()},
        "lists": {name: len(members) for name, members in dataset.lists.items()},
        "sizes": {name: _spread(values) for name, values in measures.items() if len(values)},
        "angles": np.histogram(np.degrees(theta), ANGLE_EDGES)[0].tolist(),
        "problems": [{**problem._asdict(), "file": str(problem.file)} for problem in problems],
    }
