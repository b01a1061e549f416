"""Which objects and parameters get the box loss's gradient, in a trained model on one image."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import matplotlib
import numpy as np
from jaxtyping import Float, Int
from matplotlib.patches import Polygon

from rotdet import geometry
from rotdet.analysis.figures import Plot, literal
from rotdet.data.records import Sample
from rotdet.detectors.own_loss import loss_type, make_regression
from rotdet.detectors.regression import BoxLoss
from rotdet.errors import InputError
from rotdet.images.pixels import RGB, read_window
from rotdet.images.rasters import open_image
from rotdet.images.tiling import objects_in
from rotdet.inference.views import plan_views
from rotdet.pipeline.padding import stack_examples

if TYPE_CHECKING:
    from rotdet.inference.detector import Detector

_MOST_BARS = 20


@dataclasses.dataclass(frozen=True)
class ModelGradients:
    loss_name: str
    image: RGB  # As the network saw it.
    corners: Float[np.ndarray, "objects 4 2"]  # In `image`.
    anchors: Int[np.ndarray, " objects"]  # How many each object was given.
    value: Float[np.ndarray, " objects"]  # Each object's share of the training box loss.
    parameters: tuple[str, ...]
    gradient: Float[np.ndarray, "objects parameters"]  # Absolute, summed over an object's anchors.

    def plot(self) -> Plot:
        """The objects, coloured by their gradient, and that gradient split by parameter."""
        figure = Plot(11, 4.6)
        left, right = figure.subplots(1, 2)
        total = self.gradient.sum(axis=1)
        colours = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, total.max()), "cool")
        shown = np.argsort(-total)[:_MOST_BARS]
        left.imshow(self.image, extent=(0, self.image.shape[1], self.image.shape[0], 0))
        for corners, amount in zip(self.corners, total, strict=True):
            left.add_patch(Polygon(corners, fill=False, color=colours.to_rgba(amount), linewidth=2))
        tag = {"facecolor": "white", "pad": 1, "linewidth": 0}
        for index in shown:
            left.text(
                *self.corners[index].mean(axis=0), str(index), bbox=tag, ha="center", va="center"
            )
        left.set(title=f"Who gets the gradient of {literal(self.loss_name)}", xticks=[], yticks=[])
        figure.colorbar(colours, ax=left, label="total |gradient|")
        _, _, w, h, _ = geometry.from_points(self.corners).T
        names = [f"{i}: {w[i]:.0f} x {h[i]:.0f} px, {self.anchors[i]} anchors" for i in shown]
        starts = np.cumsum(self.gradient, axis=1) - self.gradient
        for column, parameter in enumerate(self.parameters):
            right.barh(
                names, self.gradient[shown, column], left=starts[shown, column], label=parameter
            )
        right.invert_yaxis()
        right.set(
            title="By object and parameter", xlabel="|d loss / d output|, summed over anchors"
        )
        right.legend()
        return figure


def model_gradients(
    detector: "Detector", sample: Sample, loss: str | BoxLoss | None = None
) -> ModelGradients:
    """The gradient at the box head's outputs, for the training loss or another on the same head.

    Of an image large enough to be tiled, the tile with the most objects is used.
    """
    if sample.image is None or sample.size is None or sample.ignore.all():
        raise InputError(f"{sample.name}: needs an image and at least one object.")
    trained = detector.run.settings.loss
    if loss is None and trained.function:
        raise InputError(f"A workdir holds no code: pass {trained.name} as `loss`.")
    tiles = (view.tile for view in plan_views(detector.run.sizing, sample.size, (1.0,), False))
    tile = max(tiles, key=lambda tile: int(np.sum(~objects_in(tile, sample).ignore)))
    with open_image(sample.image, detector.run.levels.bands, sample.apply_exif) as raster:
        image = read_window(raster, detector.run.levels.for_image(raster), tile.window, tile.size)
    objects = objects_in(tile, sample)
    count = len(objects)
    batch: Any = stack_examples([{"image": image, **objects.arrays()}], count)
    regression = detector.network.regression
    if loss is not None:
        shared = trained.options.keys() & loss_type(loss).options.keys() & {"box_code"}
        regression, own = (
            make_regression(loss, **{k: trained.options[k] for k in shared}),
            regression,
        )
        probe = jax.numpy.zeros((1, own.size)), jax.numpy.array([[0.0, 0, 2, 1, 0]])
        if regression.outputs != own.outputs or not np.allclose(
            regression.decode(*probe), own.decode(*probe)
        ):
            raise InputError(f"{loss} reads a head's outputs differently from {trained.name}.")

    @jax.jit
    def measure(variables: Any, batch: Any) -> Any:
        heads = detector.head_outputs(variables, batch["image"])
        # A second look has outputs of another kind, so the head before it is inspected.
        head = [h for h in heads if h.regression.outputs == regression.outputs][-1]
        head = dataclasses.replace(head, regression=regression)
        match = head.match(batch)
        values, pullback = jax.vjp(
            lambda o: dataclasses.replace(head, outputs=o).box_losses(batch, match), head.outputs
        )
        return match[0], values[0], pullback(jax.numpy.ones_like(values))[0][0]

    match, values, by_output = jax.device_get(measure(detector.variables, batch))
    owner, positive = match[match >= 0], match >= 0
    parameters = tuple(dict.fromkeys(regression.outputs))
    gradient = np.zeros((count, len(parameters)))
    columns = [parameters.index(name) for name in regression.outputs]
    np.add.at(gradient, (owner[:, None], columns), np.abs(by_output[positive]))
    return ModelGradients(
        str(getattr(loss, "__name__", loss or trained.name)),
        image,
        objects.corners,
        np.bincount(owner, minlength=count),
        np.bincount(owner, values[positive], count) / len(owner),
        parameters,
        gradient / len(owner),
    )
