"""The sentences and tables of an evaluation, for a terminal or a notebook to lay out."""

from collections.abc import Iterator, Sequence

import numpy as np

from rotdet.evaluation.diagnostics import SIZES, Diagnostics, Group
from rotdet.evaluation.protocols import PROTOCOLS, Report
from rotdet.evaluation.suspects import Suspect

type Table = list[Sequence[object]]

_HEADLINE_SCORES = "50", "75", "50:95"
_COMMONEST_CONFUSIONS, _LIKELIEST_SUSPECTS = 3, 5


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def _row(name: str, group: Group, with_heading: bool) -> Sequence[object]:
    scores, counts, angle_error, heading = group
    return (
        name,
        *(_percent(scores.get(key)) for key in _HEADLINE_SCORES),
        counts.targets,
        counts.detections,
        _percent(counts.precision if counts.detections else None),
        _percent(counts.recall if counts.targets else None),
        f"{angle_error.mean:.1f}" if angle_error else "-",
        *[_percent(heading.within_15 if heading else None)] * with_heading,
    )


def _figures(metric: str, diagnostics: Diagnostics) -> Table:
    _, medium, large = SIZES.values()
    sizes = f"under {medium} px", f"{medium} to {large} px", f"from {large} px"
    groups = [*diagnostics.by_class.items()] if len(diagnostics.by_class) > 1 else []
    groups += [("all", diagnostics.overall)]
    groups += zip((f"  {size}" for size in sizes), diagnostics.by_size.values(), strict=True)
    scores = (metric + key for key in _HEADLINE_SCORES)
    fronts = diagnostics.overall.heading is not None
    return [
        ("", *scores, "targets", "found", "precision", "recall", "angle", *["heading"] * fronts),
        *(_row(name, g, fronts) for name, g in groups if g.counts.targets or g.counts.detections),
    ]


def _confusions(names: Sequence[str], matrix: np.ndarray, most_classes: int) -> list[Table | str]:
    if len(names) <= most_classes:
        rows = [(name, *row) for name, row in zip([*names, "nothing"], matrix, strict=True)]
        return [[("labelled \\ found", *names, "nothing"), *rows]]
    mixed = matrix[:-1, :-1] - np.diag(matrix.diagonal()[:-1])
    places = sorted(zip(*mixed.nonzero(), strict=True), key=lambda place: -mixed[place])
    lines = [f"  {mixed[i, j]} {names[i]} as {names[j]}" for i, j in places[:_COMMONEST_CONFUSIONS]]
    return [f"Found as another class: {mixed.sum()}.{' Most often:' if lines else ''}", *lines]


def summary(
    report: Report, diagnostics: Diagnostics, suspects: Sequence[Suspect], most_classes: int
) -> Iterator[Table | str]:
    """With over `most_classes`, the confusion matrix gives way to its largest entries."""
    protocol, images = PROTOCOLS[report.protocol], f"{len(report.samples)} images"
    if report.trained_on:
        images += f". The model trained on {report.trained_on} of them, which flatters its score"
    elif report.trained_on == 0:
        images += " that the model has not trained on"
    yield f"Protocol: {report.protocol} ({protocol.description})."
    yield f"Split: {report.split}, {images}."
    yield _figures(protocol.metric, diagnostics)
    yield [("IoU", *report.scores), (protocol.metric, *map(_percent, report.scores.values()))]

    _, counts, angle_error, heading = diagnostics.overall
    yield f"Counted at IoU 0.5 and a cut-off of {report.cut_off:.3g} ({report.cut_off_reason}):"
    yield (
        f"  {counts.matches} matches, {counts.targets} targets, {counts.detections} detections; "
        f"precision {counts.precision:.4f}, recall {counts.recall:.4f}."
    )
    if angle_error:
        yield (
            f"Angle error: mean {angle_error.mean:.1f} degrees, median {angle_error.median:.1f}. "
            f"Upright boxes would have a mean of {angle_error.if_upright:.1f}."
        )
    if heading:
        yield (
            f"Heading: {heading.within_15:.1%} within 15 degrees and {heading.reversed:.1%} "
            f"reversed, of {heading.matches} matches whose labels have a front."
        )
    if len(report.class_names) > 1:
        yield from _confusions(report.class_names, diagnostics.confusion, most_classes)
    if suspects:
        yield f"Labels to check, as confident detections disagree: {len(suspects)}. The likeliest:"
    for suspect in suspects[:_LIKELIEST_SUSPECTS]:
        yield "  {image} at ({x}, {y}): {0}".format(suspect.reason, **suspect.as_json())
