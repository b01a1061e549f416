"""What a plot of boxes and losses is drawn with."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Polygon
from numpy.typing import ArrayLike

from rotdet import geometry
from rotdet.plots.figure import Plot, literal

__all__ = ["Plot", "draw_box", "literal"]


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
