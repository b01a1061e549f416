"""Class losses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rotdet.losses.common import accepts_numpy, floats


@accepts_numpy
def focal(
    logits: Float[Array, "*batch"],
    labels: Float[Array, "*batch"],
    *,
    alpha: float | None = 0.25,
    gamma: float = 2,
) -> Float[Array, "*batch"]:
    """The focal loss of each logit (arXiv:1708.02002). Labels may be soft."""
    logits = floats(logits)
    score = jax.nn.sigmoid(logits)
    cross_entropy = jnp.logaddexp(logits, 0) - logits * labels
    miss = labels * (1 - score) + (1 - labels) * score
    balance = 1 if alpha is None else labels * alpha + (1 - labels) * (1 - alpha)
    return balance * miss**gamma * cross_entropy


@accepts_numpy
def quality_focal(
    logits: Float[Array, "*batch"], quality: Float[Array, "*#batch"] | float
) -> Float[Array, "*batch"]:
    """The quality focal loss (arXiv:2006.04388): least where the score equals `quality`."""
    logits = floats(logits)
    cross_entropy = jnp.logaddexp(logits, 0) - logits * quality
    return (jax.nn.sigmoid(logits) - quality) ** 2 * cross_entropy
