"""Greedy non-maximum suppression on static shapes."""

import numpy as np
from jaxtyping import Bool, Float, Int

from rotdet.arrays import Array, as_floats, computed_once, stop_gradient
from rotdet.geometry.dispatch import is_traced, on_host, run_compiled
from rotdet.geometry.overlap import frames, iou_of_frames
from rotdet.geometry.quad_overlap import quad_iou
from rotdet.geometry.scene_suppression import check_shapes, scene_nms

_BLOCK = 16


def _greedy(shapes: Array, scores: Array, labels: Array, valid: Array, threshold: Array) -> Array:
    """Settles the best few undecided boxes per round, so memory is linear in their number."""
    import jax
    import jax.numpy as jnp

    block, slots = min(_BLOCK, len(shapes)), jnp.arange(len(shapes))
    priority = jnp.nan_to_num(scores, nan=jnp.finfo(scores.dtype).min)
    earlier = np.triu(np.ones((block, block), bool), 1)
    stack: Array = jnp.stack(frames(shapes)) if shapes.ndim == 2 else None

    def overlaps(best: Array) -> Array:
        if stack is None:
            return quad_iou(shapes[best][:, None], shapes[None])
        return iou_of_frames(computed_once(stack[:, best, None]), stack[:, None])

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        undecided, keep = state
        _, best = jax.lax.top_k(jnp.where(undecided, priority, -jnp.inf), block)
        hits = (computed_once(overlaps(best)) > threshold) & (labels[best][:, None] == labels[None])
        among_best = hits[:, best] & earlier
        # Those with no better rival in the block win. Its other boxes may wait for the next round.
        winners = undecided[best] & ~among_best.any(axis=0)
        won = ((best[:, None] == slots) & winners[:, None]).any(axis=0)
        beaten = (hits & winners[:, None]).any(axis=0)
        return undecided & ~won & ~beaten, keep | won

    return jax.lax.while_loop(lambda state: state[0].any(), settle, (valid, valid & False))[1]


@on_host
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
    count = check_shapes(boxes, scores)
    labels = np.zeros(count, np.int32) if labels is None else labels
    valid = np.ones(count, bool) if valid is None else valid
    labels, valid = (a if hasattr(a, "dtype") else np.asarray(a) for a in (labels, valid))
    if count == 0:
        return xp.zeros(0, bool)
    if xp is np and not is_traced(labels, valid, iou_threshold):
        keep, valid = np.zeros(count, bool), np.asarray(valid, bool)
        keep[valid] = scene_nms(boxes[valid], scores[valid], iou_threshold, labels[valid])
        return keep
    rows = (stop_gradient(boxes), stop_gradient(scores), labels, valid)
    return run_compiled(_greedy, rows, (count,), iou_threshold)
