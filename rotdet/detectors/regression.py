"""Box regression: the numbers a head emits for an anchor, how they decode, and their loss."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from rotdet import geometry, losses
from rotdet.detectors.assignment import upright
from rotdet.detectors.box_codes import BOX_CODES, DELTAS, BoxCode, decode_deltas
from rotdet.errors import InputError, unknown
from rotdet.losses import angle_codes
from rotdet.losses.common import BETA, choose
from rotdet.losses.parameters import centre_and_sides
from rotdet.losses.quads import from_leftmost

BoxLoss = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True)
class Regression:
    """All that a detector knows about boxes. Shapes are boxes or, if `quads`, corners."""

    outputs: tuple[str, ...]  # What each of the head's numbers for an anchor stands for.
    decode: Callable[[Array, Array], Array]  # (outputs, anchors) -> shapes
    loss: Callable[[Array, Array, Array], Array]  # (outputs, anchors, target shapes) -> values
    between: BoxLoss  # The loss if a head predicted the first box: for inspection.
    weight: float
    quads: bool = False

    @property
    def size(self) -> int:
        return len(self.outputs)


def _with_anchor(loss: Callable[..., Array], options: dict[str, Any]) -> Callable[..., Array]:
    """`loss` as a function of (prediction, target, anchor), whether it needs an anchor or not."""
    if "anchor" in inspect.signature(loss).parameters:
        return lambda prediction, target, anchor: loss(prediction, target, anchor=anchor, **options)
    return lambda prediction, target, _: loss(prediction, target, **options)


def _per_box(loss: Callable[..., Array]) -> Callable[..., Array]:
    """Calls a user's loss on one pair at a time, so that its sums and indices cannot mix boxes."""
    compare = jnp.vectorize(_with_anchor(loss, {}), signature="(5),(5),(5)->()")
    return lambda prediction, target, anchor: compare(
        prediction, target, target if anchor is None else anchor
    )


def on_boxes(
    loss: Callable[..., Array],
    weight: float,
    convention: str | None = None,
    box_code: BoxCode = DELTAS,
    **options: Any,
) -> Regression:
    """Anchors and targets are first written in `convention`, if the loss has one."""
    compare = _with_anchor(loss, options)
    if convention not in (None, "oc", "le90", "le135", "le180"):
        raise unknown("loss.convention", str(convention), ["oc", "le90", "le135", "le180"])

    def written(boxes: Array) -> Array:
        return boxes if convention is None else geometry.to_convention(boxes, convention)

    def decode(outputs: Array, anchors: Array) -> Array:
        return box_code.decode(outputs, written(anchors))

    return Regression(
        box_code.outputs,
        decode,
        lambda outputs, anchors, t: compare(decode(outputs, anchors), written(t), written(anchors)),
        lambda prediction, target: compare(written(prediction), written(target), None),
        weight,
    )


def on_corners(loss: Callable[..., Array], weight: float, **options: Any) -> Regression:
    """Eight offsets from the anchor's centre, in units of its sides."""
    compare = _with_anchor(loss, options)

    def corners(outputs: Array, anchors: Array) -> Array:
        offsets = outputs.reshape(*outputs.shape[:-1], 4, 2)
        return anchors[..., None, :2] + offsets * anchors[..., None, 2:4]

    return Regression(
        tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy"),
        lambda outputs, anchors: geometry.order_corners(corners(outputs, anchors)),
        lambda outputs, anchors, t: compare(corners(outputs, anchors), from_leftmost(t), anchors),
        lambda *boxes: compare(*(from_leftmost(geometry.to_corners(box)) for box in boxes), None),
        weight,
        quads=True,
    )


def _with_coded_angle(
    size: int, labels: Callable[..., Array], angle: Callable[..., Array], angle_loss: BoxLoss
) -> Regression:
    """Four le90 deltas, then `size` logits for the angle."""

    def decode(outputs: Array, anchors: Array) -> Array:
        boxes = decode_deltas(outputs[..., :5], geometry.to_le90(anchors))
        theta = angle(outputs[..., 4:]).astype(boxes.dtype)
        return jnp.concatenate([boxes[..., :4], theta[..., None]], axis=-1)

    def loss(outputs: Array, anchors: Array, target: Array) -> Array:
        boxes = decode(outputs, anchors), geometry.to_le90(target), geometry.to_le90(anchors)
        return centre_and_sides(*boxes, BETA) + angle_loss(outputs[..., 4:], target)

    def between(prediction: Array, target: Array) -> Array:
        # The logits of a head that is all but sure of the predicted angle.
        share = 0.02 + 0.96 * labels(prediction, size)
        placement = centre_and_sides(
            geometry.to_le90(prediction), geometry.to_le90(target), None, BETA
        )
        return placement + angle_loss(jnp.log(share / (1 - share)), target)

    return Regression(DELTAS.outputs[:4] + DELTAS.outputs[4:] * size, decode, loss, between, 1.0)


def _csl(
    bins: int = 18, window: str = "gaussian", radius: float = 1.0, angle_weight: float = 2.0
) -> Regression:
    return _with_coded_angle(
        bins,
        functools.partial(angle_codes.csl_labels, window=window, radius=radius),
        angle_codes.csl_angle,
        lambda logits, t: angle_weight * losses.csl(logits, t, window=window, radius=radius),
    )


def _dcl(
    bins: int = 256, code: str = "binary", angle_aware: bool = False, angle_weight: float = 0.5
) -> Regression:
    if bins < 2 or bins & (bins - 1):
        raise InputError(f"loss.bins is {bins}; DCL needs a power of two, such as 256.")
    return _with_coded_angle(
        bins.bit_length() - 1,
        functools.partial(angle_codes.dcl_labels, code=code),
        functools.partial(angle_codes.dcl_angle, code=code),
        lambda logits, t: angle_weight * losses.dcl(logits, t, code=code, angle_aware=angle_aware),
    )


def _decode_upright(outputs: Array, anchors: Array) -> Array:
    return decode_deltas(jnp.concatenate([outputs, 0 * outputs[..., :1]], axis=-1), anchors)


# Four deltas to the upright box around the target, for region proposals.
UPRIGHT_DELTAS = Regression(
    DELTAS.outputs[:4],
    _decode_upright,
    lambda outputs, anchors, t: centre_and_sides(
        _decode_upright(outputs, anchors), upright(t), anchors, BETA
    ),
    lambda prediction, target: centre_and_sides(prediction, upright(target), None, BETA),
    weight=1.0,
)

REGRESSIONS: dict[str, functools.partial[Regression]] = {
    "smooth_l1": functools.partial(on_boxes, losses.smooth_l1, 1.0, convention="oc"),
    "iou_smooth_l1": functools.partial(on_boxes, losses.iou_smooth_l1, 1.0, convention="oc"),
    "modulated": functools.partial(on_boxes, losses.modulated, 1.0, "oc"),
    "smooth_l1_quad": functools.partial(on_corners, losses.smooth_l1_quad, 1.0),
    "modulated_quad": functools.partial(on_corners, losses.modulated_quad, 1.0),
    "ril": functools.partial(on_corners, losses.ril, 0.01),
    "csl": functools.partial(_csl),
    "dcl": functools.partial(_dcl),
    "gwd": functools.partial(on_boxes, losses.gwd, 2.0),
    "kld": functools.partial(on_boxes, losses.kld, 5.5),
    "probiou": functools.partial(on_boxes, losses.probiou, 2.0),
    "kfiou": functools.partial(on_boxes, losses.kfiou, 5.0),
    "iou": functools.partial(on_boxes, losses.iou, 2.0),
}
_BLIND_TO_SQUARES = ("gwd", "kld", "probiou", "kfiou")


def _option_names(maker: functools.partial[Regression]) -> list[str]:
    if not maker.args:
        return list(inspect.signature(maker.func).parameters)
    parameters = inspect.signature(maker.args[0]).parameters.values()
    return [*maker.keywords, *(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)]


def make_regression(
    loss: str | BoxLoss,
    weight: float | None = None,
    square_weight: float = 0.0,
    box_code: str = "deltas",
    iou_weight: float = 0.0,
    **options: Any,
) -> Regression:
    """The regression for a loss's name, or for any function of (prediction, target) boxes.

    `square_weight` adds `losses.square_angle` to the Gaussian losses, which need it, and
    `iou_weight` adds `losses.iou`. `box_code` applies to every loss on boxes that ignores the
    angle convention; the others define their own code.
    """
    if callable(loss):
        maker = functools.partial(on_boxes, _per_box(loss), 1.0)
    elif loss in REGRESSIONS:
        maker = REGRESSIONS[loss]
    else:
        raise unknown("loss.name", loss, REGRESSIONS)
    accepted = _option_names(maker)
    for option in options.keys() - accepted:
        takes = ", ".join(accepted) or "no options"
        name = getattr(loss, "__name__", loss)
        raise InputError(f"loss.{option} does not apply to {name}, which takes {takes}.")
    code = choose("loss.box_code", box_code, BOX_CODES)
    # A loss with a convention is defined on that convention's deltas.
    takes_any_code = maker.func is on_boxes and len(maker.args) == 2 and not maker.keywords
    if loss in _BLIND_TO_SQUARES and (square_weight or iou_weight):
        gaussian = _with_anchor(maker.args[0], options)

        def with_extras(prediction: Array, target: Array, anchor: Array | None) -> Array:
            value = gaussian(prediction, target, anchor)
            for share, extra in ((square_weight, losses.square_angle), (iou_weight, losses.iou)):
                value += share * extra(prediction, target) if share else 0
            return value

        regression = on_boxes(with_extras, maker.args[1], box_code=code)
    else:
        regression = maker(box_code=code, **options) if takes_any_code else maker(**options)
    return regression if weight is None else dataclasses.replace(regression, weight=weight)
