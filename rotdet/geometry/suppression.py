"""Greedy non-maximum suppression, for NumPy and JAX arrays alike."""

import numpy as np
from jaxtyping import Bool, Float, Int

from rotdet.arrays import Array, as_floats
from rotdet.geometry.dispatch import is_traced, on_host, run_compiled
from rotdet.geometry.scene_suppression import check_shapes, scene_nms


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
    from rotdet.geometry.compiled_suppression import compiled_nms  # Imports JAX.

    return run_compiled(compiled_nms, (boxes, scores, labels, valid), (count,), iou_threshold)
