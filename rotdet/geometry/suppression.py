"""Greedy non-maximum suppression on static shapes."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from rotdet.arrays import Array, as_floats, stop_gradient
from rotdet.geometry.dispatch import run_compiled
from rotdet.geometry.overlap import iou
from rotdet.geometry.quad_overlap import quad_iou

_BLOCK = 16


def overlap_function(shapes: Array) -> Callable[[Array, Array], Array]:
    """`quad_iou` for an (n, 4, 2) array of corners, `iou` for an (n, 5) array of boxes."""
    if shapes.shape[1:] not in ((5,), (4, 2)):
        raise ValueError(f"Expected boxes (n, 5) or corners (n, 4, 2), got {shapes.shape}.")
    return quad_iou if shapes.ndim == 3 else iou


def _greedy(shapes: Array, scores: Array, labels: Array, valid: Array, threshold: Array) -> Array:
    """Settles the best few undecided boxes per round, so memory is linear in their number."""
    import jax
    import jax.numpy as jnp

    overlap = overlap_function(shapes)
    block = min(_BLOCK, len(shapes))
    priority = jnp.nan_to_num(scores, nan=jnp.finfo(scores.dtype).min)
    earlier = jnp.triu(jnp.ones((block, block), bool), 1)

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        undecided, keep = state
        _, best = jax.lax.top_k(jnp.where(undecided, priority, -jnp.inf), block)
        hits = overlap(shapes[best][:, None], shapes[None]) > threshold
        hits &= labels[best][:, None] == labels[None]
        among_best = hits[:, best] & earlier
        winners = jax.lax.fori_loop(
            0, block, lambda i, alive: alive & ~(alive[i] & among_best[i]), undecided[best]
        )
        undecided &= ~jnp.any(hits & winners[:, None], axis=0)
        return undecided.at[best].set(False), keep.at[best].max(winners)

    return jax.lax.while_loop(lambda state: state[0].any(), settle, (valid, valid & False))[1]


def nms(
    boxes: Float[Array, "n 5"] | Float[Array, "n 4 2"],
    scores: Float[Array, " n"],
    iou_threshold: float,
    labels: Int[Array, " n"] | None = None,
    valid: Bool[Array, " n"] | None = None,
) -> Bool[Array, " n"]:
    """Which boxes or quadrilaterals greedy NMS keeps. Works under jit and vmap.

    A box goes when a kept box of the same label, with a higher score or an equal score and a
    lower index, overlaps it by more than `iou_threshold`. Boxes that are not `valid` are padding.
    """
    xp, boxes, scores = as_floats(boxes, scores)
    count = len(boxes)
    if scores.shape != (count,):
        raise ValueError(f"Expected {count} scores, one per box, got shape {scores.shape}.")
    if count == 0:
        return xp.zeros(0, bool)
    labels = np.zeros(count, np.int32) if labels is None else labels
    valid = np.ones(count, bool) if valid is None else valid
    labels, valid = (a if hasattr(a, "dtype") else np.asarray(a) for a in (labels, valid))
    rows = (stop_gradient(boxes), stop_gradient(scores), labels, valid)
    return run_compiled(_greedy, rows, (count,), iou_threshold)
