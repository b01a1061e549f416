"""What training changes, and what it leaves frozen."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from rotdet.detectors.network import Network
from rotdet.models.backbones import BACKBONES
from rotdet.settings.building import abstract_variables
from rotdet.settings.schema import ModelSettings, Settings

Variables = dict[str, Any]  # Flax's variables, with paths joined by "/".
Metrics = dict[str, jax.Array]


class State(NamedTuple):
    trained: Variables
    fixed: Variables  # Frozen parameters and batch statistics.
    optimiser: optax.OptState
    average: Variables  # The moving average of all that changes, if the run keeps one.

    @property
    def variables(self) -> Variables:
        return self.trained | self.fixed

    @property
    def for_prediction(self) -> Variables:
        return self.variables | self.average


def backbone_layer(name: str) -> str:
    """A variable's path within the backbone; empty for any other variable."""
    _, module, path = name.split("/", 2)
    return path if module == "backbone" else ""


def divided(variables: Variables, model: ModelSettings) -> tuple[Variables, Variables]:
    """The variables to train, and the fixed ones."""

    def is_trained(name: str) -> bool:
        if not name.startswith("params/") or not (layer := backbone_layer(name)):
            return name.startswith("params/")
        is_norm = f"batch_stats/backbone/{layer.rpartition('/')[0]}/mean" in variables
        # Like a norm, a depthwise filter acts on one channel. Its gradient is dear on any device.
        depthwise = np.shape(variables[name])[2:3] == (1,)
        # The stem is the first stage that `frozen_stages` counts.
        stage_of = BACKBONES[model.backbone].stage_of
        early = model.frozen_stages and stage_of(layer) < model.frozen_stages
        return not (early or (model.frozen_norms and (is_norm or depthwise)))

    trained = {name: value for name, value in variables.items() if is_trained(name)}
    return trained, {name: value for name, value in variables.items() if name not in trained}


def _state(
    trained: Variables, fixed: Variables, settings: Settings, memory: optax.OptState
) -> State:
    live = {
        n: v for n, v in fixed.items() if "batch_stats/" in n and not settings.model.frozen_norms
    }
    return State(trained, fixed, memory, trained | live if settings.train.average else {})


def abstract_state(
    network: Network, settings: Settings, optimiser: optax.GradientTransformation
) -> State:
    """The state's shapes, with nothing computed or downloaded."""
    trained, fixed = divided(abstract_variables(network), settings.model)
    return _state(trained, fixed, settings, jax.eval_shape(optimiser.init, trained))


def initial_state(
    trained: Variables,
    fixed: Variables,
    settings: Settings,
    optimiser: optax.GradientTransformation,
) -> State:
    return _state(trained, fixed, settings, jax.device_get(jax.jit(optimiser.init)(trained)))
