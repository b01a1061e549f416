"""The path of a box that descends a loss towards its target."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from rotdet import geometry
from rotdet.analysis.figures import Plot, draw_box, literal
from rotdet.analysis.pointwise import Losses, labelled
from rotdet.detectors.box_codes import decode_deltas
from rotdet.detectors.regression import BoxLoss


@dataclasses.dataclass(frozen=True)
class Descent:
    target: Float[np.ndarray, " 5"]
    boxes: dict[str, Float[np.ndarray, "steps 5"]]  # The first is the start.
    value: dict[str, Float[np.ndarray, " steps"]]
    iou: dict[str, Float[np.ndarray, " steps"]]

    def plot(self) -> Plot:
        """Each loss's boxes from light to dark, and the IoU of all of them by step."""
        figure = Plot(3.4 * (len(self.boxes) + 1), 3.6)
        *panels, curves = figure.subplots(1, len(self.boxes) + 1)
        for axes, (name, boxes) in zip(panels, self.boxes.items(), strict=True):
            shown = np.unique(np.geomspace(1, len(boxes), 14).astype(int) - 1)
            colours = matplotlib.colormaps["YlOrRd"](np.linspace(0.25, 1, len(shown)))
            for step, colour in zip(shown, colours, strict=True):
                label = {0: "start", len(boxes) - 1: "end"}.get(step)
                draw_box(axes, boxes[step], colour, label=label)
            draw_box(axes, self.target, "black", linestyle="--", label="target")
            axes.set_title(f"{literal(name)}: ends at IoU {self.iou[name][-1]:.2f}")
            curves.plot(self.iou[name], label=literal(name))
        panels[0].legend(fontsize="small")
        curves.set(title="Overlap on the way", xlabel="step", ylabel="IoU", ylim=(0, 1.02))
        curves.grid(alpha=0.3)
        curves.legend()
        return figure


def _path(loss: BoxLoss, start: np.ndarray, target: np.ndarray, steps: int, rate: float) -> Any:
    """The boxes on the way, and their losses."""
    size = np.sqrt(start[2] * start[3])
    anchor = jnp.array([*start[:2], size, size, start[4]])
    measure = jax.value_and_grad(
        lambda deltas: loss(decode_deltas(deltas, anchor), jnp.asarray(target))
    )

    def step(state: tuple[jax.Array, ...], _: None) -> Any:
        deltas, previous, length = state
        value, gradient = measure(deltas)
        direction = gradient / jnp.maximum(1e-6, jnp.linalg.norm(gradient))
        length = jnp.clip(length * jnp.where(direction @ previous < 0, 0.5, 1.2), rate / 16, rate)
        return (deltas - length * direction, direction, length), (
            decode_deltas(deltas, anchor),
            value,
        )

    first = jnp.array([0, 0, *np.log(start[2:4] / size), 0]), jnp.zeros(5), jnp.asarray(rate)
    return jax.device_get(jax.lax.scan(step, first, length=steps + 1)[1])


def descend(
    losses: Losses, start: ArrayLike, target: ArrayLike, *, steps: int = 150, rate: float = 0.05
) -> Descent:
    """Gradient descent on a detector's five deltas.

    Steps have the length `rate`, and shorten when the path turns back. Losses are thus compared
    by where their gradient points, not by how steep they are.
    """
    start, target = np.asarray(start, float), np.asarray(target, float)
    paths = {
        name: _path(loss, start, target, steps, rate) for name, loss in labelled(losses).items()
    }
    boxes, value = ({name: path[part] for name, path in paths.items()} for part in (0, 1))
    return Descent(target, boxes, value, {n: geometry.iou(b, target) for n, b in boxes.items()})
