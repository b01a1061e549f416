"""Looks inside box losses with `jax.grad`. Every result holds arrays and has a `plot()`.

`losses` is a `loss.name`, a function of (prediction, target) boxes, a list of those, or a
mapping from labels to those. Results hold one entry for each, by label.
"""

from rotdet.analysis.descent import Descent, descend
from rotdet.analysis.model_gradients import ModelGradients, model_gradients
from rotdet.analysis.pointwise import Gradients, box_loss, gradients
from rotdet.analysis.scatter import IouScatter, against_iou
from rotdet.analysis.sweeps import Sweep, sweep
from rotdet.plots.drawing import draw_detections, draw_labels

__all__ = [
    "Descent",
    "Gradients",
    "IouScatter",
    "ModelGradients",
    "Sweep",
    "against_iou",
    "box_loss",
    "descend",
    "draw_detections",
    "draw_labels",
    "gradients",
    "model_gradients",
    "sweep",
]
