"""The training step, for one device or many."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from rotdet.detectors.stage import Batch
from rotdet.models.layers import AXIS
from rotdet.training.state import State, Variables

Metrics = dict[str, jax.Array]
Step = Callable[[State, Any, Any], tuple[State, Metrics]]


def _loss(
    trained: Variables, fixed: Variables, batch: Batch, network: nn.Module
) -> tuple[jax.Array, tuple[Metrics, Variables]]:
    """This device's share of the global loss."""
    variables = unflatten_dict(trained | fixed, sep="/")
    stages, changed = network.apply(variables, batch["image"], batch, mutable="batch_stats")
    parts = {"class_loss": jnp.zeros(()), "box_loss": jnp.zeros(())}
    for stage in stages:
        sums = stage.loss_sums(batch)
        count = jnp.maximum(1, jax.lax.psum(sums["count"], AXIS))
        parts["class_loss"] += sums["class"] / count
        parts["box_loss"] += sums["box"] / count
    loss = parts["class_loss"] + parts["box_loss"]
    return loss, ({"loss": loss, **parts}, flatten_dict(changed, sep="/"))


def make_step(network: nn.Module, optimiser: optax.GradientTransformation) -> Step:
    """`step(replicate(state), shard(batch), learning_rate)`, on as many devices as shards."""

    def step(state: State, batch: Batch, learning_rate: jax.Array) -> tuple[State, Metrics]:
        gradient = jax.grad(_loss, has_aux=True)
        gradients, (metrics, statistics) = gradient(state.trained, state.fixed, batch, network)
        gradients, metrics = jax.lax.psum((gradients, metrics), AXIS)
        updates, memory = optimiser.update(gradients, state.optimiser, state.trained)
        trained = jax.tree.map(lambda p, update: p + learning_rate * update, state.trained, updates)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return State(trained, state.fixed | statistics, memory), metrics

    return jax.pmap(step, AXIS, in_axes=(None, 0, None), out_axes=None, donate_argnums=0)


def replicate(state: State, devices: int) -> State:
    """Places the state as the step returns it; anything else would compile the step twice."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()[:devices]), (AXIS,))
    return jax.device_put(state, jax.NamedSharding(mesh, jax.P()))


def shard(batch: dict[str, np.ndarray], devices: int) -> dict[str, np.ndarray]:
    return {key: value.reshape(devices, -1, *value.shape[1:]) for key, value in batch.items()}
