import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from scipy.special import expit

from rotdet.detectors.anchor_free import _neighbours
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted
from rotdet.detectors.dynamic import assign_dynamically
from rotdet.detectors.own_loss import make_regression
from rotdet.detectors.quality import VotingOutput
from tests.geometry.platforms import take_accelerators_branch
from tests.support import polygon, polygon_iou, random_boxes

POINTS = np.concatenate([s * (np.indices((96 // s,) * 2).reshape(2, -1).T + 0.5) for s in (8, 16)])
STRIDES = np.repeat([8.0, 16.0], [144, 36])


def by_the_paper(predicted, logits, objects):
    """One object at a time, with Shapely. Its candidates are the cells inside it."""
    best, owner = np.full(len(POINTS), np.inf), np.full(len(POINTS), BACKGROUND)
    excused = np.zeros(len(POINTS), bool)
    for index in np.flatnonzero(objects["present"]):
        box = objects["boxes"][index]
        inside = shapely.contains_xy(polygon(np.maximum(box, [0, 0, 12, 12, -9])), *POINTS.T)
        if objects["ignore"][index]:
            excused |= inside
            continue
        cells = np.flatnonzero(inside)
        iou = np.array([polygon_iou(polygon(box), polygon(predicted[cell])) for cell in cells])
        s, y = expit(logits[cells]), np.outer(iou, np.arange(3) == objects["labels"][index])
        entropy = -y * np.log(s) - (1 - y) * np.log(1 - s)
        distance = np.linalg.norm(POINTS[cells] - box[:2], axis=1) / STRIDES[cells]
        cost = (entropy * (y - s) ** 2).sum(axis=1) - 3 * np.log(iou + 1e-7) + 10 ** (distance - 3)
        for rank in np.argsort(cost, kind="stable")[: max(1, int(np.sort(iou)[-13:].sum()))]:
            if cost[rank] < best[cells[rank]]:
                best[cells[rank]], owner[cells[rank]] = cost[rank], index
    return np.where(excused & (owner < 0), IGNORED, owner)


def scene(seed):
    rng, rows = np.random.default_rng(seed), np.arange(30)
    boxes = np.add(random_boxes(rng, 30, 88, (3, 45)), [4, 4, 0, 0, 0])
    labels = rng.integers(3, size=30)
    # Twins tie for every cell, in one block and across blocks.
    boxes[[1, 20]], labels[[1, 20]] = boxes[[0, 2]], labels[[0, 2]]
    nearest = np.linalg.norm(POINTS[:, None] - boxes[:, :2], axis=-1).argmin(axis=1)
    predicted = np.abs(boxes[nearest] + rng.normal(size=(len(POINTS), 5)) * [2, 2, 2, 2, 0.1])
    logits = rng.normal(size=(len(POINTS), 3))
    if seed == 0:  # One object amid four cells that predict alike, of which it wants fewer.
        boxes[0], predicted[:], logits[:] = [48, 48, 12, 12, 0], [48, 48, 12, 20, 0], 0
    present = (rows != 7) & (rows < (26 if seed else 1))
    objects = {"boxes": boxes, "labels": labels, "ignore": rows % 9 == 4, "present": present}
    return Predicted(np.pad(POINTS, [(0, 0), (0, 3)]), predicted, logits, STRIDES), objects


@pytest.mark.parametrize("accelerator", [False, True])
def test_dynamic_assignment_follows_the_published_rule(accelerator, monkeypatch):
    if accelerator:
        take_accelerators_branch(monkeypatch)
    scenes = [scene(seed) for seed in range(4)]
    expected = np.array([by_the_paper(p.boxes, p.logits, objects) for p, objects in scenes])
    assert np.sum(expected[0] == 0) == 2 and np.sum(expected >= 0) > 75 and IGNORED in expected
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), *scenes)
    np.testing.assert_array_equal(jax.jit(jax.vmap(assign_dynamically))(*batch), expected)


def test_a_box_is_the_mean_of_the_neighbouring_cells_that_agree():
    anchors = Anchors(4, 1, (1,)).boxes([3], [(3, 3)])
    wanted = np.tile([500.0, 500, 8, 8, 0], (9, 1))
    # The second is the first moved and lengthened by 2, with its sides written the other way.
    wanted[4], wanted[5] = [12, 12, 40, 10, 0.1], [14, 12, 10, 42, 0.1 + np.pi / 2]
    deltas = np.c_[(wanted - anchors)[:, :2] / 32, np.log(wanted[:, 2:4] / 32), wanted[:, 4]]
    parts = (jnp.asarray(x)[None] for x in (np.zeros((9, 1)), deltas, anchors))
    neighbours = jnp.asarray(_neighbours([(3, 3, 1)]))
    stage = VotingOutput(*parts, make_regression("kld"), assign_dynamically, neighbours=neighbours)
    boxes = jax.jit(stage.shapes)(jnp.array([[4]]), jnp.array([[0]]))
    np.testing.assert_allclose(boxes[0, 0], [13, 12, 41, 10, 0.1], atol=1e-4)
