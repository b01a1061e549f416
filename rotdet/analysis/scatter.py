"""How well a loss tracks the true IoU."""

import dataclasses

import numpy as np

from rotdet.analysis.figures import Plot, literal
from rotdet.analysis.pointwise import Gradients, Losses, gradients


@dataclasses.dataclass(frozen=True)
class IouScatter(Gradients):
    @property
    def agreement(self) -> dict[str, float]:
        """The rank correlation of each loss with 1 - IoU; 1 orders all pairs as IoU does."""

        def ranks(values: np.ndarray) -> np.ndarray:
            return np.argsort(np.argsort(values))

        misses = ranks(-self.iou)
        return {n: float(np.corrcoef(ranks(v), misses)[0, 1]) for n, v in self.value.items()}

    def plot(self) -> Plot:
        """One panel for each loss, with the pairs coloured by the target's size."""
        figure = Plot(1 + 3.6 * len(self.value), 3.6)
        panels = figure.subplots(1, len(self.value), squeeze=False)[0]
        size = np.sqrt(self.target[:, 2] * self.target[:, 3])
        for axes, (name, agreement) in zip(panels, self.agreement.items(), strict=True):
            dots = axes.scatter(self.iou, self.value[name], 4, size, norm="log")
            title = f"{literal(name)}: rank correlation {agreement:.3f}"
            axes.set(title=title, xlabel="true IoU", ylabel="loss", xlim=(0, 1))
        figure.colorbar(dots, ax=panels, label="size of the target (pixels)")
        return figure


def against_iou(losses: Losses, *, count: int = 2000, seed: int = 0) -> IouScatter:
    """Random targets of 8 to 256 px and aspect ratio 1 to 8, each with a disturbed prediction."""
    rng = np.random.default_rng(seed)
    size, stretch = 8 * 32 ** rng.random(count), 8 ** (rng.random(count) / 2)
    theta = rng.uniform(-np.pi / 2, np.pi / 2, count)
    target = np.stack([0 * size, 0 * size, size * stretch, size / stretch, theta], axis=-1)
    error = rng.normal(size=(count, 5)) * rng.uniform(0.01, 0.3, (count, 1))
    prediction = target + error * np.stack([size, size, 0 * size, 0 * size, 1 + 0 * size], axis=-1)
    prediction[:, 2:4] *= np.exp(error[:, 2:4])
    return IouScatter(**vars(gradients(losses, prediction, target)))
