"""What all of rotdet's plots share."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Polygon
from numpy.typing import ArrayLike

from rotdet import geometry


class Plot(Figure):
    """A figure that needs no pyplot or screen, and shows itself in a notebook."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def literal(text: str) -> str:
    """Text that Matplotlib will neither typeset as maths nor hide from a legend."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def draw_box(
    axes: Axes, box: ArrayLike, colour: Any, *, gaussian: bool = False, **style: Any
) -> None:
    """A box on image-like axes (y down), and if asked its Gaussian at one standard deviation."""
    cx, cy, w, h, theta = np.asarray(box, float)
    axes.add_patch(
        Polygon(geometry.to_corners([cx, cy, w, h, theta]), fill=False, color=colour, **style)
    )
    if gaussian:
        axes.add_patch(Ellipse((cx, cy), w, h, angle=np.degrees(theta), color=colour, alpha=0.2))
    axes.set(aspect="equal", adjustable="datalim", xlabel="x (pixels)", ylabel="y (pixels)")
    axes.autoscale_view()
    axes.yaxis.set_inverted(True)
