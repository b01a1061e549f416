"""What training changes, and the optimiser that changes it."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict

from rotdet.errors import unknown
from rotdet.models.backbones import BACKBONES
from rotdet.models.pretrained import find_weights, import_weights

_WIDEST_MUON_BACKBONE = 128

Variables = dict[str, Any]  # Flax's variables, with paths joined by "/".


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


def in_backbone(name: str) -> bool:
    return name.split("/")[1] == "backbone"


def _muon(momentum: float) -> optax.GradientTransformation:
    """Orthogonalised momentum for convolution kernels, at 0.4 of the size of a sign update."""

    def axes(params: Variables) -> Variables:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers((0, 1, 2), 3), params)

    def rescaled(update: jax.Array) -> jax.Array:
        return 0.4 * math.sqrt(max(math.prod(update.shape[:3]), update.shape[3])) * update

    return optax.chain(
        optax.contrib.scale_by_muon(beta=momentum, weight_dimension_numbers=axes),
        optax.stateless(lambda updates, _: jax.tree.map(rescaled, updates)),
    )


def _muon_or_adam(params: Variables) -> dict[str, str]:
    """Muon is for hidden kernels, and not for those so wide that it would outweigh the step."""

    def suits(name: str, shape: tuple[int, ...]) -> bool:
        narrow = not in_backbone(name) or shape[-1] <= _WIDEST_MUON_BACKBONE
        return len(shape) == 4 and "/output/" not in name and narrow

    return {name: "muon" if suits(name, p.shape) else "adam" for name, p in params.items()}


def make_optimiser(train: Mapping[str, Any]) -> optax.GradientTransformation:
    """The update at a learning rate of 1; the step scales it by the rate of the moment."""
    decay = optax.add_decayed_weights(
        train["weight_decay"], lambda params: {name: p.ndim > 1 for name, p in params.items()}
    )
    adam = optax.scale_by_adam(b1=train["momentum"], b2=0.99)
    rules = {
        "adamw": [adam, decay],
        "muon": [
            optax.partition({"muon": _muon(train["momentum"]), "adam": adam}, _muon_or_adam),
            decay,
        ],
        "sgd": [decay, optax.trace(train["momentum"])],
    }
    if train["optimiser"] not in rules:
        raise unknown("train.optimiser", train["optimiser"], rules)
    slower = optax.masked(
        optax.scale(train["backbone_rate"]), lambda params: {n: in_backbone(n) for n in params}
    )
    clip = optax.clip_by_global_norm(train["clip_norm"])
    return optax.chain(clip, *rules[train["optimiser"]], slower, optax.scale(-1.0))


def _is_trained(name: str, model: Mapping[str, Any]) -> bool:
    if not name.startswith("params/") or not in_backbone(name):
        return name.startswith("params/")
    stage = re.search(r"/stage(\d)", name)
    # The stem is the first stage that `frozen_stages` counts.
    early = (int(stage[1]) if stage else 0) < model["frozen_stages"]
    return not (early or (model["frozen_norms"] and "/norm/" in name))


def _fresh_variables(network: nn.Module, key: jax.Array) -> Variables:
    return flatten_dict(network.init(key, jnp.zeros((1, 64, 64, 3), jnp.uint8)), sep="/")


def _arrange(
    variables: Variables, config: Mapping[str, Any], optimiser: optax.GradientTransformation
) -> State:
    model = config["model"]
    trained = {name: value for name, value in variables.items() if _is_trained(name, model)}
    fixed = {name: value for name, value in variables.items() if name not in trained}
    live = {n: v for n, v in fixed.items() if "batch_stats/" in n and not model["frozen_norms"]}
    average = trained | live if config["train"]["average"] else {}
    return State(trained, fixed, optimiser.init(trained), average)


def abstract_state(
    network: nn.Module, config: Mapping[str, Any], optimiser: optax.GradientTransformation
) -> State:
    """The state's shapes, with nothing computed or downloaded."""
    key = jax.random.key(0)
    return jax.eval_shape(lambda: _arrange(_fresh_variables(network, key), config, optimiser))


def initial_state(
    network: nn.Module,
    config: Mapping[str, Any],
    optimiser: optax.GradientTransformation,
    transfer: Callable[[Variables], Variables] | None = None,
) -> State:
    """Random variables, then the backbone's weights or all that `transfer` makes of them."""
    # This generator is one XLA operation; the default takes many seconds to compile for a network.
    key, model = jax.random.key(config["seed"], impl="unsafe_rbg"), config["model"]
    variables = jax.device_get(jax.jit(lambda key: _fresh_variables(network, key))(key))
    if transfer:
        variables = transfer(variables)
    elif model["weights"] != "none":
        path = find_weights(BACKBONES[model["backbone"]].hub_name, model["weights"])
        variables |= import_weights(path, {n: v for n, v in variables.items() if in_backbone(n)})
    return jax.device_get(jax.jit(lambda given: _arrange(given, config, optimiser))(variables))
