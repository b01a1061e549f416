"""Plots of training runs, from the rows of their metrics.jsonl."""

from collections.abc import Mapping, Sequence
from typing import Any

from rotdet.plots.figure import Plot, literal

type Rows = Sequence[Mapping[str, Any]]


def _losses(rows: Rows, key: str) -> tuple[list[int], list[float]]:
    return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]


def _scores(rows: Rows, key: str) -> tuple[list[int], list[float]]:
    scored = [row for row in rows if "validation" in row]
    return [row["step"] for row in scored], [100 * row["validation"][key] for row in scored]


def _finished(figure: Plot, scores: str) -> Plot:
    left, right = figure.axes
    left.set(title="Training loss", xlabel="step", ylim=(0, None))
    right.set(title="Validation", xlabel="step", ylabel=scores, ylim=(0, 102))
    for axes in (left, right):
        axes.legend()
        axes.grid(alpha=0.3)
    return figure


def plot_training(rows: Rows) -> Plot:
    """One run's losses and validation scores by step."""
    figure = Plot(10, 3.8)
    left, right = figure.subplots(1, 2, sharex=True)
    for key in ("loss", "class_loss", "box_loss"):
        left.plot(*_losses(rows, key), label=key.replace("_", " "))
    for key in next(row["validation"] for row in rows[::-1] if "validation" in row):
        right.plot(*_scores(rows, key), "o-", label=key)
    return _finished(figure, "percent")


def plot_runs(groups: Mapping[str, Sequence[Rows]]) -> Plot:
    """Several runs' loss and AP50:95, in one colour for each group."""
    figure = Plot(11, 4.2)
    left, right = figure.subplots(1, 2, sharex=True)
    for index, (name, runs) in enumerate(groups.items()):
        for rows in runs:
            style = {"color": f"C{index}", "label": literal(name) if rows is runs[0] else None}
            left.plot(*_losses(rows, "loss"), linewidth=1, **style)
            right.plot(*_scores(rows, "AP50:95"), "o-", **style)
    return _finished(figure, "AP50:95")
