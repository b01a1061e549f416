"""The optimisers that `train.optimiser` names."""

import functools
import math

import jax
import optax

from rotdet.settings.schema import TrainSettings
from rotdet.training.state import Variables, backbone_layer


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


def _muon_or_adam(widest: int, params: Variables) -> dict[str, str]:
    """Muon is for hidden kernels, and not for those so wide that it would outweigh the step."""

    def suits(name: str, shape: tuple[int, ...]) -> bool:
        narrow = not backbone_layer(name) or shape[-1] <= widest
        return len(shape) == 4 and "/output/" not in name and narrow

    return {name: "muon" if suits(name, p.shape) else "adam" for name, p in params.items()}


def _clip_each(norm: float) -> optax.GradientTransformation:
    return optax.stateless_with_tree_map(
        lambda gradient, _: optax.projections.projection_l2_ball(gradient, norm)
    )


def make_optimiser(train: TrainSettings) -> optax.GradientTransformation:
    """The update at a learning rate of 1; the step scales it by the rate of the moment."""
    decay = optax.add_decayed_weights(
        train.weight_decay, lambda params: {name: p.ndim > 1 for name, p in params.items()}
    )
    adam = optax.scale_by_adam(b1=train.momentum, b2=0.99)
    choice = functools.partial(_muon_or_adam, train.widest_muon)
    rules = {
        "adamw": [adam, decay],
        "muon": [
            optax.partition({"muon": _muon(train.momentum), "adam": adam}, choice),
            decay,
        ],
        "sgd": [decay, optax.trace(train.momentum)],
    }
    slower = optax.masked(
        optax.scale(train.backbone_rate),
        lambda params: {n: bool(backbone_layer(n)) for n in params},
    )
    clip = (_clip_each if train.clip_each else optax.clip_by_global_norm)(train.clip_norm)
    return optax.chain(clip, *rules[train.optimiser], slower, optax.scale(-1.0))
