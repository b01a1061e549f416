"""Plots the precision and recall of a report."""

import matplotlib
import numpy as np

from rotdet.analysis.figures import Plot, literal
from rotdet.evaluation.protocols import Report


def plot_precision_recall(report: Report) -> Plot:
    """Each class's curve at IoU 0.5 and 0.75."""
    figure = Plot(12, 4.8)
    colours = matplotlib.colormaps["tab10" if len(report.curves) <= 10 else "tab20"]
    for axes, key in zip(figure.subplots(1, 2), ("50", "75"), strict=True):
        for index, (name, curves) in enumerate(report.curves.items()):
            curve = curves[key]
            recall, precision = curve.recall[curve.hits], curve.envelope[curve.hits]
            label = f"{literal(name)} {100 * report.classes[name][key]:.1f}"
            axes.step(
                np.r_[0, recall, recall[-1:]],
                np.r_[precision[:1].sum(), precision, 0 * recall[-1:]],
                color=colours(index % colours.N),
                label=label,
            )
        title = f"IoU 0.{key}: {100 * report.scores[key]:.1f} ({report.protocol} protocol)"
        axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        if len(report.curves) <= 20:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return figure
