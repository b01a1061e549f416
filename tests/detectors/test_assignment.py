import functools

import jax
import numpy as np
import pytest
import shapely

from rotdet.detectors.anchors import Anchors
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted, assign_by_overlap
from tests.geometry.platforms import take_accelerators_branch
from tests.support import polygon, random_boxes

ANCHORS = Anchors(2, 2, (4,)).boxes([3, 4], [(12, 12), (6, 6)])
ROWS = np.arange(400)


def one_by_one(objects, horizontal):
    """The rule as it is documented, with Shapely."""
    anchors = np.array([polygon(anchor) for anchor in ANCHORS])
    match, best, owners = np.full(len(anchors), BACKGROUND), np.zeros(len(anchors)), {}
    for row in np.flatnonzero(objects["present"]):
        box = objects["boxes"][row]
        shape = shapely.envelope(polygon(box)) if horizontal else polygon(box)
        shared = shapely.area(shapely.intersection(anchors, shape))
        iou = (shared / (shapely.area(anchors) + shape.area - shared)).round(10)
        merit = iou - 1e-6 * np.abs(ANCHORS[:, :2] - box[:2]).sum(axis=1)
        first_free = [a for a in np.argsort(-merit, kind="stable") if a not in owners][:1]
        doubtful = iou >= 0.3
        if objects["ignore"][row]:
            doubtful |= shared > shapely.area(anchors) / 2
            doubtful[first_free] = True
        else:
            owners |= dict.fromkeys(first_free, row)
            match[(iou >= 0.45) & (iou > best)], best = row, np.maximum(best, iou)
        match[doubtful & (match == BACKGROUND)] = IGNORED
    match[list(owners)] = list(owners.values())
    return match


@functools.cache
def scenes(horizontal):
    rng = np.random.default_rng(0)
    boxes = random_boxes(rng, 400, 96, (6, 40))
    boxes[:, 0] /= 2  # Leaves some background.
    boxes[20:50] = random_boxes(rng, 30, 6, (0.5, 2)) + np.array([70, 70, 0, 0, 0])  # Contested.
    boxes[[1, 90]] = boxes[[0, 2]] = [[20, 20, 34, 9, 0], [44, 60, 34, 9, 0]]  # Twins.
    boxes[3] = [80, 16, 1, 1, 0]  # As near to four cells.
    boxes[4] = [75, 45, 60, 50, 0.1]  # Ignored, and far larger than an anchor.
    boxes[11] = [91, 91, 1, 1, 0]  # Ignored, and far smaller.
    # More objects than anchors in a row, so that the last find none free.
    specks = np.c_[ANCHORS[ROWS % 360, :2], np.ones((400, 2)), 0 * ROWS]
    images = [
        {"boxes": boxes, "present": (ROWS < 100) & (ROWS != 6), "ignore": ROWS % 7 == 4},
        {"boxes": boxes, "present": ROWS < 0, "ignore": ROWS < 0},
    ]
    if horizontal:
        images.append({"boxes": specks, "present": ROWS < 365, "ignore": ROWS < 0})
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), *images)
    return batch, np.array([one_by_one(objects, horizontal) for objects in images])


@pytest.mark.parametrize("accelerator", [False, True])
@pytest.mark.parametrize("horizontal", [False, True])
def test_blocks_of_objects_get_what_one_by_one_would(horizontal, accelerator, monkeypatch):
    if accelerator:
        take_accelerators_branch(monkeypatch)
    batch, expected = scenes(horizontal)
    assert {BACKGROUND, IGNORED, 0, 1, 90} <= set(expected[0])

    def rule(objects):
        predicted = Predicted(ANCHORS, None, None, None)
        return assign_by_overlap(
            predicted, objects, horizontal=horizontal, positive=0.45, negative=0.3
        )

    np.testing.assert_array_equal(jax.jit(jax.vmap(rule))(batch), expected)
