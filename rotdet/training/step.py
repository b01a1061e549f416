"""The training step, for one device or a pod."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float

from rotdet.detectors.head_output import Batch
from rotdet.models.layers import AXIS
from rotdet.training.state import Metrics, State, Variables


class Controls(NamedTuple):
    """What the host decides for each step."""

    learning_rate: Any
    average_rate: Any  # The new weights' share in the moving average.
    # Each host's own. The step returns the largest of each, so that the hosts act as one.
    votes: Float[np.ndarray, "devices questions"]


Loss = Callable[[Variables, Variables, Batch, str], Any]  # `TrainableDetector.loss`.
Step = Callable[[State, Any, Controls], tuple[State, Metrics, jax.Array]]


def _gradients(state: State, parts: Batch, loss: Loss) -> tuple[Variables, Metrics, Variables]:
    """The mean gradient and metrics over the parts of a batch, and the state's new `fixed`."""

    def of(part: Batch, fixed: Variables) -> tuple[Any, Variables]:
        gradients, (metrics, fixed) = jax.grad(loss, has_aux=True)(state.trained, fixed, part, AXIS)
        return (gradients, metrics), fixed

    def add(so_far: tuple[Any, Variables], part: Batch) -> tuple[tuple[Any, Variables], None]:
        values, fixed = of(part, so_far[1])
        return (optax.tree.add_scale(so_far[0], 1 / count, values), fixed), None

    count, first = len(parts["image"]), jax.tree.map(lambda x: x[0], parts)
    if count == 1:
        means, fixed = of(first, state.fixed)
    else:
        zeros = optax.tree.zeros_like(jax.eval_shape(of, first, state.fixed)[0])
        (means, fixed), _ = jax.lax.scan(add, (zeros, state.fixed), parts)
    gradients, metrics = jax.lax.psum(means, AXIS)
    return gradients, metrics, fixed


def make_step(loss: Loss, optimiser: optax.GradientTransformation) -> Step:
    """`step(replicate(state), shard(batch), controls)` gives the state, metrics and votes."""

    def step(state: State, parts: Batch, controls: Controls) -> tuple[State, Metrics, jax.Array]:
        gradients, metrics, fixed = _gradients(state, parts, loss)
        updates, memory = optimiser.update(gradients, state.optimiser, state.trained)
        trained = optax.tree.add_scale(state.trained, controls.learning_rate, updates)
        latest = {name: (trained | fixed)[name] for name in state.average}
        average: Any = optax.incremental_update(latest, state.average, controls.average_rate)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return State(trained, fixed, memory, average), metrics, jax.lax.pmax(controls.votes, AXIS)

    axes = None, 0, Controls(None, None, 0)  # type: ignore[arg-type]
    return jax.pmap(step, AXIS, in_axes=axes, out_axes=None, donate_argnums=0)


def _across(devices: int, *axes: str) -> jax.NamedSharding:
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()[:devices]), (AXIS,))
    return jax.NamedSharding(mesh, jax.P(*axes))


def replicate(state: State, devices: int) -> State:
    """Places the state as the step returns it; anything else would compile the step twice."""
    return jax.device_put(state, _across(devices), may_alias=False)


def shard(batch: dict[str, np.ndarray], devices: int, parts: int = 1) -> dict[str, jax.Array]:
    """Sends a host's batch to its devices, as (devices, parts, images, ...)."""
    split = {
        key: value.reshape(parts, devices, -1, *value.shape[1:]).swapaxes(0, 1)
        for key, value in batch.items()
    }
    return jax.device_put(split, _across(devices, AXIS))
