"""Box regression: the numbers a head emits for an anchor, how they decode, and their loss."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from rotdet import geometry, losses
from rotdet.detectors.assignment import upright
from rotdet.detectors.box_codes import BOX_CODES, DELTAS, decode_deltas
from rotdet.errors import InputError
from rotdet.losses import angle_codes
from rotdet.losses.common import BETA
from rotdet.losses.parameters import centre_and_sides
from rotdet.losses.quads import from_leftmost

BoxLoss = Callable[[Array, Array], Array]  # (prediction, target) -> values
Compare = Callable[[Array, Array, Array | None], Array]  # The same, with an anchor.


@dataclasses.dataclass(frozen=True)
class Regression:
    """All that a detector knows about boxes. Shapes are boxes or, if `quads`, corners."""

    outputs: tuple[str, ...]  # What each of the head's numbers for an anchor stands for.
    decode: Callable[[Array, Array], Array]  # (outputs, anchors) -> shapes
    loss: Callable[[Array, Array, Array], Array]  # (outputs, anchors, target shapes) -> values
    between: BoxLoss  # The loss if a head predicted the first box: for inspection.
    weight: float = 1.0
    quads: bool = False

    @property
    def size(self) -> int:
        return len(self.outputs)


def _with_anchor(loss: Callable[..., Array], anchored: bool, options: dict[str, Any]) -> Compare:
    """`loss` as a function of (prediction, target, anchor), whether it needs an anchor or not."""
    if anchored:
        return lambda prediction, target, anchor: loss(prediction, target, anchor=anchor, **options)
    return lambda prediction, target, _: loss(prediction, target, **options)


def on_boxes(
    loss: Callable[..., Array],
    *,
    anchored: bool = False,
    convention: str | None = None,
    box_code: str = "deltas",
    square_weight: float = 0.0,
    iou_weight: float = 0.0,
    **options: Any,
) -> Regression:
    """A head that predicts boxes, trained with `loss(prediction, target, **options)`.

    An `anchored` loss is given the anchor too. Anchors and targets are first written in
    `convention`, if the loss has one. The two weights add `losses.square_angle` and `losses.iou`.
    """
    own, code = _with_anchor(loss, anchored, options), BOX_CODES[box_code]

    def compare(prediction: Array, target: Array, anchor: Array | None) -> Array:
        value = own(prediction, target, anchor)
        for weight, extra in ((square_weight, losses.square_angle), (iou_weight, losses.iou)):
            if weight:
                value += weight * extra(prediction, target)
        return value

    def written(boxes: Array) -> Array:
        return boxes if convention is None else geometry.to_convention(boxes, convention)

    def decode(outputs: Array, anchors: Array) -> Array:
        return code.decode(outputs, written(anchors))

    return Regression(
        code.outputs,
        decode,
        lambda outputs, anchors, t: compare(decode(outputs, anchors), written(t), written(anchors)),
        lambda prediction, target: compare(written(prediction), written(target), None),
    )


def on_corners(loss: Callable[..., Array], *, anchored: bool = False, **options: Any) -> Regression:
    """A head that predicts quadrilaterals, as eight offsets from the anchor's centre."""
    compare = _with_anchor(loss, anchored, options)

    def corners(outputs: Array, anchors: Array) -> Array:
        offsets = outputs.reshape(*outputs.shape[:-1], 4, 2)
        return anchors[..., None, :2] + offsets * anchors[..., None, 2:4]

    def written(boxes: Array) -> Array:
        return from_leftmost(geometry.to_corners(boxes))

    return Regression(
        tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy"),
        lambda outputs, anchors: geometry.order_corners(corners(outputs, anchors)),
        lambda outputs, anchors, t: compare(corners(outputs, anchors), from_leftmost(t), anchors),
        lambda prediction, target: compare(written(prediction), written(target), None),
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

    return Regression(DELTAS.outputs[:4] + DELTAS.outputs[4:] * size, decode, loss, between)


def with_csl(bins: int, window: str, radius: float, angle_weight: float) -> Regression:
    return _with_coded_angle(
        bins,
        functools.partial(angle_codes.csl_labels, window=window, radius=radius),
        angle_codes.csl_angle,
        lambda logits, t: angle_weight * losses.csl(logits, t, window=window, radius=radius),
    )


def with_dcl(bins: int, code: str, angle_aware: bool, angle_weight: float) -> Regression:
    if bins & (bins - 1):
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
)
