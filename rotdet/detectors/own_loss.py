"""Makes a user's function a loss like the built-in ones, with its keyword arguments as options."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from rotdet.detectors.loss_types import LOSSES, SHARED, LossType
from rotdet.detectors.regression import Regression, on_boxes
from rotdet.errors import InputError, unknown
from rotdet.options import Option

_TAKEN = ("anchor", "name", "function", "weight", *SHARED)  # These mean something else in `loss`.
# The defaults that a workdir can record, and the values that each then allows.
_KINDS = {bool: bool, int: numbers.Real, float: numbers.Real, str: str}


def own_loss(function: Callable[..., Array]) -> LossType:
    parameters = inspect.signature(function).parameters
    options = {}
    for name, parameter in list(parameters.items())[2:]:
        if name in _TAKEN or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            options[name] = Option(numbers.Real | str)
        elif parameter.default is None:
            options[name] = Option(numbers.Real | str | None)
        elif type(parameter.default) in _KINDS:
            options[name] = Option(_KINDS[type(parameter.default)], parameter.default)

    def make(**given: Any) -> Regression:
        loss = functools.partial(function, **{name: given[name] for name in options})

        # One pair at a time, so that the function's sums and indices cannot mix boxes.
        @functools.partial(jnp.vectorize, signature="(5),(5),(5)->()")
        def of_pair(prediction: Array, target: Array, anchor: Array) -> Array:
            value = loss(prediction, target, **{"anchor": anchor} if "anchor" in parameters else {})
            if jnp.shape(value):
                raise InputError(f"A loss must give one number for two boxes, not {value.shape}.")
            return value

        def compare(prediction: Array, target: Array, anchor: Array | None) -> Array:
            return of_pair(prediction, target, target if anchor is None else anchor)

        return on_boxes(compare, anchored=True, **{name: given[name] for name in SHARED})

    return LossType(make, 1.0, options | SHARED)


def loss_type(loss: str | Callable[..., Array]) -> LossType:
    """That of a `loss.name`, or of any function of (prediction, target) boxes."""
    if callable(loss):
        return own_loss(loss)
    if loss not in LOSSES:
        raise unknown("loss.name", loss, LOSSES)
    return LOSSES[loss]


def make_regression(
    loss: str | Callable[..., Array], weight: float | None = None, **options: Any
) -> Regression:
    """The regression for a loss and its options, with the defaults of those that are not given."""
    kind = loss_type(loss)
    values = kind.checked(getattr(loss, "__name__", str(loss)), options)
    return kind.regression(kind.weight if weight is None else weight, values)
