"""The losses that `loss.name` names, each with its weight and its options."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from rotdet import losses
from rotdet.detectors.box_codes import BOX_CODES
from rotdet.detectors.regression import Regression, on_boxes, on_corners, with_csl, with_dcl
from rotdet.errors import InputError
from rotdet.losses.common import BETA
from rotdet.options import Option


class LossType(NamedTuple):
    make: Callable[..., Regression]  # Takes every one of the options.
    weight: float
    options: Mapping[str, Option] = {}

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: option.default for name, option in self.options.items()}

    def checked(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """A value for each option: the one given, or its default. Any other is refused."""
        for key in given.keys() - self.options.keys():
            # A loss without one of these behaves as if it were at its default.
            if key not in SHARED or given[key] != SHARED[key].default:
                takes = ", ".join(self.options) or "no options"
                raise InputError(f"loss.{key} does not apply to {name}, which takes {takes}.")
        values = self.defaults | dict(given)
        return {key: kind.checked(f"loss.{key}", values[key]) for key, kind in self.options.items()}

    def regression(self, weight: float, options: Mapping[str, Any]) -> Regression:
        return dataclasses.replace(self.make(**options), weight=weight)


def _one_of(*choices: str) -> Option:
    """The first is the default."""
    return Option(str, choices[0], choices=choices)


# A loss that ignores the angle convention works with any box code.
_ANY_CODE = {"box_code": _one_of(*BOX_CODES)}
# The options of the Gaussian losses, which cannot see a square's angle, and of a user's own.
SHARED = _ANY_CODE | {"square_weight": Option(float, 0.0, 0), "iou_weight": Option(float, 0.0, 0)}
_BETA = {"beta": Option(float, BETA, 0)}
_WRITTEN = _BETA | {"convention": _one_of("oc", "le90", "le135", "le180")}
_KLD = {
    "direction": _one_of("target_prediction", "prediction_target", "min", "max", "jeffreys", "js"),
    "f": _one_of("log1p", "sqrt"),
    "tau": Option(float, 1.0, 1),
}
_GWD = {"f": _one_of("sqrt", "log1p"), "tau": Option(float, 2.0, 1)}
_KFIOU = {"form": _one_of("linear", "exp")}
_IOU = {"form": _one_of("linear", "log", "exp")}
_IOU_SMOOTH_L1 = _WRITTEN | {"form": _one_of("exp", "log", "linear")}
_CSL = {
    "bins": Option(int, 18, 2, 4096),
    "window": _one_of("gaussian", "pulse", "rectangle", "triangle"),
    "radius": Option(float, 1.0, 1e-3),
    "angle_weight": Option(float, 2.0, 0),
}
_DCL = {
    "bins": Option(int, 256, 2, 4096),
    "code": _one_of("binary", "gray"),
    "angle_aware": Option(bool, False),
    "angle_weight": Option(float, 0.5, 0),
}
_on_deltas = partial(on_boxes, anchored=True)
_on_offsets = partial(on_corners, anchored=True)

LOSSES = {
    "smooth_l1": LossType(partial(_on_deltas, losses.smooth_l1), 1.0, _WRITTEN),
    "iou_smooth_l1": LossType(partial(_on_deltas, losses.iou_smooth_l1), 1.0, _IOU_SMOOTH_L1),
    "modulated": LossType(partial(_on_deltas, losses.modulated, convention="oc"), 1.0, _BETA),
    "smooth_l1_quad": LossType(partial(_on_offsets, losses.smooth_l1_quad), 1.0, _BETA),
    "modulated_quad": LossType(partial(_on_offsets, losses.modulated_quad), 1.0, _BETA),
    "ril": LossType(partial(on_corners, losses.ril), 0.01, _BETA),
    "csl": LossType(with_csl, 1.0, _CSL),
    "dcl": LossType(with_dcl, 1.0, _DCL),
    "gwd": LossType(partial(on_boxes, losses.gwd), 2.0, _GWD | SHARED),
    "kld": LossType(partial(on_boxes, losses.kld), 5.5, _KLD | SHARED),
    "probiou": LossType(partial(on_boxes, losses.probiou), 2.0, SHARED),
    "kfiou": LossType(partial(_on_deltas, losses.kfiou), 5.0, _KFIOU | SHARED),
    "iou": LossType(partial(on_boxes, losses.iou), 2.0, _IOU | _ANY_CODE),
}
