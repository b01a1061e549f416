"""Losses on the exact overlap of two boxes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet import geometry
from rotdet.losses.common import BETA, accepts_numpy, choose, floats
from rotdet.losses.divergences import Boxes
from rotdet.losses.parameters import smooth_l1

_MIN_IOU = 1e-6


@accepts_numpy
def iou(prediction: Boxes, target: Boxes, *, form: str = "linear") -> Float[Array, "*batch"]:
    """1 - IoU; "log" gives -ln IoU and "exp" exp(1 - IoU) - 1. Separate boxes get no gradient."""
    overlap = geometry.iou(floats(prediction), floats(target))
    forms = {
        "linear": 1 - overlap,
        "log": -jnp.log(jnp.maximum(overlap, _MIN_IOU)),
        "exp": jnp.expm1(1 - overlap),
    }
    return choose("IoU form", form, forms)


@accepts_numpy
def iou_smooth_l1(
    prediction: Boxes,
    target: Boxes,
    anchor: Boxes | None = None,
    *,
    form: str = "exp",
    beta: float = BETA,
) -> Float[Array, "*batch"]:
    """Smooth L1's direction with the size of the `iou` loss.

    The ratio of the two is held constant, so the gradient is not that of the value.
    """
    distance = smooth_l1(prediction, target, anchor, beta=beta)
    return distance * jax.lax.stop_gradient(iou(prediction, target, form=form) / (distance + 1e-5))
