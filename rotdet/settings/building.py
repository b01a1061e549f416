"""Builds the Flax module that a run's settings describe."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.network import ASSIGNMENTS, Network
from rotdet.detectors.own_loss import loss_type, make_regression
from rotdet.detectors.table import DETECTORS
from rotdet.errors import InputError
from rotdet.losses.common import choose
from rotdet.models.backbones import BACKBONES
from rotdet.models.fpn import FPN
from rotdet.models.heads import Towers
from rotdet.settings.schema import ModelSettings, Settings

Functions = Mapping[str, Callable[..., Any]]  # The user's own, by their keys in the config.


def _backbone(model: ModelSettings, dtype: str) -> nn.Module:
    make = choose("model.backbone", model.backbone, BACKBONES).make
    backbone = make(frozen_norms=model.frozen_norms, dtype=dtype, stages=model.stages)
    if not model.mean_colour:
        return backbone
    if len(model.mean_colour) != 3 or not hasattr(backbone, "mean_colour"):
        raise InputError("model.mean_colour takes red, green and blue, on a ResNet or a CSPNeXt.")
    return backbone.clone(mean_colour=model.mean_colour)


def build_network(
    settings: Settings, classes: int, dtype: str, functions: Functions | None = None
) -> Network:
    """Prediction needs none of the user's `functions`, so built-in ones stand in for them."""
    model, loss, functions = settings.model, settings.loss, functions or {}
    if loss.function and "loss.function" not in functions:
        regression = make_regression("iou", box_code=loss.options["box_code"])
    else:
        kind = loss_type(functions["loss.function"] if loss.function else loss.name)
        regression = kind.regression(loss.weight, kind.defaults | dict(loss.options))
    detector = choose("model.name", model.name, DETECTORS)
    built_in = ASSIGNMENTS.get(model.assignment, ASSIGNMENTS["overlap"])
    neck = detector.neck(model.width, tuple(range(model.min_level, model.max_level + 1)))
    if model.pyramid != "nearest_sum":
        if not isinstance(neck, FPN):
            raise InputError(f"{model.name} has a pyramid of its own. Leave out model.pyramid.")
        neck = neck.clone(
            blended=model.pyramid == "bilinear_mean", from_backbone=model.pyramid == "from_backbone"
        )
    return detector.network(
        backbone=_backbone(model, dtype),
        neck=neck,
        towers=Towers(model.tower_depth, model.tower_norm),
        anchors=Anchors(
            model.anchor_size,
            model.anchor_scales,
            model.anchor_ratios,
            model.anchor_angles,
            model.anchor_offset,
            model.anchor_convention,
        ),
        regression=regression,
        classes=classes,
        assignment=functions.get("model.assignment", built_in),
        force_matches=model.force_matches,
        **model.options,
    )


def random_variables(network: Network, key: jax.Array) -> dict[str, Any]:
    """Flax's variables, with their paths joined by "/"."""
    return flatten_dict(network.init(key, jnp.zeros((1, 64, 64, 3), jnp.uint8)), sep="/")


def abstract_variables(network: Network) -> dict[str, jax.ShapeDtypeStruct]:
    """Their shapes, with nothing computed."""
    return jax.eval_shape(lambda: random_variables(network, jax.random.key(0)))
