"""A loss and its gradient as one thing about the boxes changes."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from rotdet.analysis.figures import Plot, literal
from rotdet.analysis.pointwise import PARAMETERS, Gradients, Losses, gradients
from rotdet.losses.common import choose

DEFAULT_TARGET = (0.0, 0.0, 80.0, 20.0, -0.5)
_POINTS = 361

type Pair = tuple[np.ndarray, np.ndarray]


def _turned(prediction: np.ndarray, target: np.ndarray, x: np.ndarray) -> Pair:
    return prediction + np.radians(x) * [0, 0, 0, 0, 1], target


def _shifted(prediction: np.ndarray, target: np.ndarray, x: np.ndarray) -> Pair:
    return prediction + x * [1, 0, 0, 0, 0], target


def _resized(prediction: np.ndarray, target: np.ndarray, x: np.ndarray) -> Pair:
    return prediction * x ** np.array([0, 0, 1, 1, 0]), target


def _stretched(prediction: np.ndarray, target: np.ndarray, x: np.ndarray) -> Pair:
    stretch = (x * target[3] / target[2]) ** np.array([0, 0, 0.5, -0.5, 0])
    return prediction * stretch, target * stretch


def _scaled(prediction: np.ndarray, target: np.ndarray, x: np.ndarray) -> Pair:
    zoom = x ** np.array([1, 1, 1, 1, 0])
    return prediction * zoom, target * zoom


class _Kind(NamedTuple):
    vary: Callable[[np.ndarray, np.ndarray, np.ndarray], Pair]
    values: np.ndarray
    axis: str
    parameter: int  # Whose gradient is plotted.
    logarithmic: bool = False
    error: tuple[float, ...] = (0, 0, 0, 0, 0)  # Of the default prediction, with sides as the unit.


_KINDS = {
    "angle": _Kind(_turned, np.linspace(-90, 90, _POINTS), "turn of the prediction (degrees)", 4),
    "offset": _Kind(
        _shifted, np.linspace(-1, 1, _POINTS), "shift of the prediction along x (pixels)", 0
    ),
    "size": _Kind(
        _resized, np.geomspace(1 / 4, 4, _POINTS), "size of the prediction (times)", 2, True
    ),
    "aspect_ratio": _Kind(
        _stretched,
        np.geomspace(1, 32, _POINTS),
        "aspect ratio of both boxes, at one area",
        4,
        True,
        (0, 0, 0, 0, 0.05),
    ),
    "scale": _Kind(
        _scaled,
        np.geomspace(1 / 16, 16, _POINTS),
        "scale of both boxes (times)",
        4,
        True,
        (0.05, 0.1, -0.1, 0.1, 0.1),
    ),
}


@dataclasses.dataclass(frozen=True)
class Sweep(Gradients):
    over: str
    x: Float[np.ndarray, " points"]

    def plot(self) -> Plot:
        """The losses beside 1 - IoU, and their gradient by the parameter that matters most."""
        kind = _KINDS[self.over]
        figure = Plot(11, 3.9)
        left, right = figure.subplots(1, 2, sharex=True)
        for name, value in self.value.items():
            left.plot(self.x, value, label=literal(name))
            right.plot(self.x, self.gradient[name][:, kind.parameter], label=literal(name))
        left.plot(self.x, 1 - self.iou, "k:", label="1 - IoU")
        parameter = PARAMETERS[kind.parameter]
        left.set(title=f"Loss against {self.over.replace('_', ' ')}", ylabel="loss")
        right.set(
            title=f"Gradient by the prediction's {parameter}", ylabel=f"d loss / d {parameter}"
        )
        for axes in (left, right):
            axes.set_xlabel(kind.axis)
            if kind.logarithmic:
                axes.set_xscale("log", base=2)
                axes.xaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
            axes.legend()
        return figure


def sweep(
    losses: Losses,
    over: str,
    *,
    target: ArrayLike = DEFAULT_TARGET,
    prediction: ArrayLike | None = None,
    values: ArrayLike | None = None,
) -> Sweep:
    """Varies a prediction's "angle", "offset" or "size", or the pair's "aspect_ratio" or "scale".

    The prediction starts on the target for the first three, and a little off it for the others.
    """
    kind = choose("sweep", over, _KINDS)
    target = np.asarray(target, float)
    if prediction is None:
        prediction = target + np.multiply(kind.error, [*target[2:4], *target[2:4], 1])
    x = kind.values * (target[2:4].max() if over == "offset" else 1) if values is None else values
    x = np.asarray(x, float)
    found = gradients(losses, *kind.vary(np.asarray(prediction, float), target, x[:, None]))
    return Sweep(**vars(found), over=over, x=x)
