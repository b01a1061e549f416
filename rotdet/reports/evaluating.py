"""Scores a model or result files on a data set."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from jaxtyping import Int

from rotdet.console import printable, say
from rotdet.data.records import Dataset, Sample
from rotdet.errors import InputError
from rotdet.evaluation.diagnostics import (
    AngleError,
    Counts,
    Diagnostics,
    Group,
    HeadingScore,
    diagnose,
)
from rotdet.evaluation.protocols import Report, find_protocol
from rotdet.evaluation.result_files import score_result_files
from rotdet.evaluation.suspects import Suspect, suspect_labels
from rotdet.images.pixels import Levels
from rotdet.inference.choices import Prediction
from rotdet.labels.reading import PathLike, read_dataset
from rotdet.labels.summary import say_problems
from rotdet.reports import sheets
from rotdet.reports.summary import summary
from rotdet.tables import html_element, html_table, text_table

if TYPE_CHECKING:
    from rotdet.inference.detector import Detector
    from rotdet.plots.figure import Plot

_SUSPECTS_IN_JSON = 100
_CLASSES_IN_TEXT_MATRIX, _CLASSES_IN_HTML_MATRIX = 5, 20


def _group_json(group: Group) -> dict[str, Any]:
    scores, counts, angle_error, heading = group
    rates = {"precision": counts.precision, "recall": counts.recall}
    turns = {"angle_error": angle_error, "heading": heading}
    angles = {name: value._asdict() if value else None for name, value in turns.items()}
    return {"scores": scores, **counts._asdict(), **rates, **angles}


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation(Report):
    """What `rotdet.evaluate` returns. Printed, or shown in a notebook, it is the command's report.

    `scores`, and `classes[name]`, hold fractions by IoU threshold: "50" to "95", and "50:95".
    """

    levels: Mapping[Sample, Levels]  # For drawing each image as the model saw it.

    @functools.cached_property
    def _diagnostics(self) -> Diagnostics:
        return diagnose(self)

    @property
    def counts(self) -> Counts:
        """Matches, targets, detections, precision and recall, at IoU 0.5 and `cut_off`."""
        return self._diagnostics.overall.counts

    @property
    def angle_error(self) -> AngleError | None:
        """Of those matches, in degrees. None if none of their labels has an angle."""
        return self._diagnostics.overall.angle_error

    @property
    def heading(self) -> HeadingScore | None:
        """The shares of those matches that point the right way, and backwards, given fronts."""
        return self._diagnostics.overall.heading

    @property
    def by_class(self) -> dict[str, Group]:
        """Each class's `scores`, `counts`, `angle_error` and `heading`."""
        return self._diagnostics.by_class

    @property
    def by_size(self) -> dict[str, Group]:
        """The same for "small", "medium" and "large" objects, which part at 32 and 96 pixels."""
        return self._diagnostics.by_size

    @property
    def confusion(self) -> Int[np.ndarray, "labelled detected"]:
        """Counts in the order of `class_names`. The last row and column stand for nothing."""
        return self._diagnostics.confusion

    @functools.cached_property
    def suspects(self) -> list[Suspect]:
        """Labels that are probably wrong or missing, the likeliest first."""
        return suspect_labels(self)

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "protocol": self.protocol,
            "split": self.split,
            "images": len(self.samples),
            "trained_on": self.trained_on,
            "cut_off": self.cut_off,
            **_group_json(self._diagnostics.overall),
            "classes": self.classes,
            "classes_without_targets": self.unscored,
            "by_class": {name: _group_json(group) for name, group in self.by_class.items()},
            "by_size": {name: _group_json(group) for name, group in self.by_size.items()},
            "confusion": {"classes": list(self.class_names), "matrix": self.confusion.tolist()},
            "suspects": [suspect.as_json() for suspect in self.suspects[:_SUSPECTS_IN_JSON]],
            "all_suspects": len(self.suspects),
        }

    def plot(self) -> "Plot":
        """Precision against recall, as a Matplotlib figure."""
        from rotdet.analysis.reports import plot_precision_recall

        return plot_precision_recall(self)

    def draw_mistakes(self, folder: PathLike) -> list[Path]:
        """Saves pictures of the worst misses and false alarms, and returns their paths."""
        return sheets.draw_mistakes(self, self.levels, Path(folder).expanduser())

    def write_suspects(self, folder: PathLike) -> list[Path]:
        """Saves `suspects` as a table and as pictures, and returns their paths."""
        return sheets.write_suspects(self.suspects, self.levels, Path(folder).expanduser())

    def __repr__(self) -> str:
        parts = summary(self, self._diagnostics, self.suspects, _CLASSES_IN_TEXT_MATRIX)
        texts = [printable(p) if isinstance(p, str) else f"\n{text_table(p)}\n" for p in parts]
        return "\n".join(texts).replace("\n\n\n", "\n\n").rstrip()

    def _repr_html_(self) -> str:
        parts = summary(self, self._diagnostics, self.suspects, _CLASSES_IN_HTML_MATRIX)
        return "".join(
            html_element("div", p) if isinstance(p, str) else html_table(p) for p in parts
        )


def evaluate(
    data: PathLike | Sequence[PathLike] | Dataset,
    model: "PathLike | Detector | None" = None,
    *,
    detections: PathLike | None = None,
    split: str | None = None,
    protocol: str | None = None,
    min_score: float | None = None,
    data_format: str | None = None,
    **options: Any,
) -> Evaluation:
    """Scores either a `model` or the result files in `detections`, as `rotdet evaluate` does.

    Args:
        data: What `read_dataset` takes, or what it returns.
        model: A `Detector`, or what `Detector.load` takes.
        detections: A file, folder or zip of results.
        split: By default test, then val, then the images that the model has not trained on.
        protocol: "dota", "area", "coco", "icdar" or "msra". By default, that of the data's format.
        min_score: Drops detections below this, and is the cut-off for the counts.
        data_format: The data's format, where it should not be recognised.
        **options: How the model sees the images, as for `Detector.attempts`.
    """
    if (model is None) == (detections is None):
        raise InputError("Give either model= or detections= to score, and not both.")
    if detections is not None and not isinstance(detections, str | os.PathLike):
        raise InputError("detections= takes the path of result files. To run a model, give model=.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"min_score is {min_score}. Give a number from 0 to 1.")
    if "classes" in options:
        raise InputError("With classes=, the others would score 0. Read by_class of the result.")
    if protocol:
        find_protocol(protocol)
    if not isinstance(data, Dataset):
        data = read_dataset(data, data_format)
        say_problems(data)
    if detections is not None:
        if unused := sorted(options.keys() - {"bands"}):
            raise InputError(f"{unused[0]} has no effect on result files. Leave it out.")
        path = Path(detections).expanduser()
        report = score_result_files(path, data, split, protocol=protocol, min_score=min_score)
        levels = dict.fromkeys(report.samples, Levels(options.get("bands", ())))
    else:
        from rotdet.inference.detector import Detector
        from rotdet.inference.scoring import score_model

        loaded = Detector.load(model) if isinstance(model, str | os.PathLike) else model
        assert loaded is not None
        report = score_model(loaded, data, split, protocol=protocol, min_score=min_score, **options)
        pairs = zip(report.samples, report.detections, strict=True)
        levels = {sample: cast(Prediction, found).levels for sample, found in pairs}
    if report.unscored:
        say(f"Left out of the mean for having no objects here: {', '.join(report.unscored)}.")
    return Evaluation(**vars(report), levels=levels)
