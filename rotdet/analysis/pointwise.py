"""The value and gradient of a loss at given boxes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from rotdet import geometry
from rotdet.analysis.figures import Plot, draw_box, literal
from rotdet.detectors.own_loss import make_regression
from rotdet.detectors.regression import BoxLoss
from rotdet.errors import InputError

type Losses = str | BoxLoss | Sequence[str | BoxLoss] | Mapping[str, str | BoxLoss]

PARAMETERS = ("cx", "cy", "w", "h", "theta")


@functools.cache
def box_loss(name: str, **options: Any) -> BoxLoss:
    """The unweighted loss that `loss.name` trains with, as a function of two boxes.

    Boxes are first written as that loss needs them: in its convention, as corners, or as the
    confident logits of an angle code, through which the angle gets no gradient.
    """
    return make_regression(name, **options).between


def labelled(losses: Losses) -> dict[str, BoxLoss]:
    if not isinstance(losses, Mapping):
        listed = [losses] if isinstance(losses, str) or callable(losses) else list(losses)
        names = [
            loss if isinstance(loss, str) else getattr(loss, "__name__", "loss") for loss in listed
        ]
        names = [
            name if names.count(name) == 1 else f"{name} {i}" for i, name in enumerate(names, 1)
        ]
        losses = dict(zip(names, listed, strict=True))
    return {
        name: box_loss(loss) if isinstance(loss, str) else loss for name, loss in losses.items()
    }


@functools.partial(jax.jit, static_argnums=0)
def _value_and_gradient(loss: BoxLoss, prediction: jax.Array, target: jax.Array) -> Any:
    return jnp.vectorize(jax.value_and_grad(loss), signature="(5),(5)->(),(5)")(prediction, target)


@dataclasses.dataclass(frozen=True)
class Gradients:
    prediction: Float[np.ndarray, "*batch 5"]
    target: Float[np.ndarray, "*batch 5"]
    iou: Float[np.ndarray, "*batch"]
    value: dict[str, Float[np.ndarray, "*batch"]]
    gradient: dict[str, Float[np.ndarray, "*batch 5"]]  # By the prediction's cx, cy, w, h, theta.

    def plot(self) -> Plot:
        """The two boxes, and each loss's gradient in units that can be compared."""
        if self.prediction.ndim != 1:
            raise InputError("Only one pair of boxes can be plotted. For many, see `sweep`.")
        figure = Plot(10, 3.8)
        left, right = figure.subplots(1, 2, width_ratios=(2, 3))
        draw_box(left, self.target, "black", gaussian=True, label="target")
        draw_box(left, self.prediction, "C3", gaussian=True, label="prediction")
        left.set_title(f"IoU {self.iou:.3f}")
        left.legend()
        size = np.sqrt(self.target[2] * self.target[3])
        units = np.array([size, size, *self.prediction[2:4], 1])
        width = 0.8 / len(self.gradient)
        for index, (name, gradient) in enumerate(self.gradient.items()):
            label = f"{literal(name)}: loss {self.value[name]:.3f}"
            right.bar(
                np.arange(5) - 0.4 + (index + 0.5) * width, gradient * units, width, label=label
            )
        right.set_xticks(range(5), ["cx / size", "cy / size", "ln w", "ln h", "theta (rad)"])
        right.axhline(0, color="black", linewidth=0.8)
        right.set(
            title="Gradient by each parameter of the prediction", ylabel="d loss / d parameter"
        )
        right.legend()
        return figure


def gradients(losses: Losses, prediction: ArrayLike, target: ArrayLike) -> Gradients:
    """Each loss's value, and its gradient by the prediction. The boxes broadcast."""
    boxes = np.broadcast_arrays(np.asarray(prediction, float), np.asarray(target, float))
    iou = geometry.iou(*boxes)
    found = {
        n: jax.device_get(_value_and_gradient(loss, *boxes)) for n, loss in labelled(losses).items()
    }
    value, gradient = ({name: pair[part] for name, pair in found.items()} for part in (0, 1))
    return Gradients(boxes[0], boxes[1], iou, value, gradient)
