"""The stages of a two-stage detector: a random sample of anchors, and a softmax over classes."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rotdet.detectors.assignment import BACKGROUND, IGNORED
from rotdet.detectors.head_output import Batch, HeadOutput, take_rows


def sample_anchors(
    key: Array, match: Int[Array, " anchors"], count: int, positive_share: float
) -> tuple[Int[Array, " count"], Int[Array, " count"]]:
    """The indices and matches of `count` anchors: positives up to their share, then background.

    If there are too few, the rest are IGNORED.
    """
    count = min(count, len(match))
    draw = jax.random.uniform(key, match.shape)
    _, positives = jax.lax.top_k(
        jnp.where(match >= 0, draw, -1), max(1, int(count * positive_share))
    )
    chosen = jnp.zeros(match.shape, bool).at[positives].set(match[positives] >= 0)
    priority, rows = jax.lax.top_k(
        jnp.where(chosen, 2, jnp.where(match == BACKGROUND, draw, -1)), count
    )
    return rows, jnp.where(priority < 0, IGNORED, match[rows])


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampledOutput(HeadOutput):
    """Its last logit is background. With just one other, objects of any class share that one."""

    assigned: Int[Array, "batch anchors"] | None  # Fixed by sampling, in training.

    batched = (*HeadOutput.batched, "assigned")

    def match(self, batch: Batch) -> Int[Array, "batch anchors"]:
        return super().match(batch) if self.assigned is None else self.assigned

    def scores(self) -> Float[Array, "batch anchors classes"]:
        return jax.nn.softmax(self.logits)[..., :-1]

    def class_loss(self, batch: Batch, match: Array) -> tuple[Array, Array]:
        background = self.logits.shape[-1] - 1
        labels = jnp.minimum(take_rows(batch["labels"], jnp.maximum(match, 0)), background - 1)
        wanted = jax.nn.one_hot(jnp.where(match >= 0, labels, background), background + 1)
        entropy = -(wanted * jax.nn.log_softmax(self.logits)).sum(axis=-1)
        return jnp.sum(entropy * (match != IGNORED)), jnp.sum(match != IGNORED)
