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
from rotdet.detectors.quality import QualityStage
from tests.support import polygon, polygon_iou, random_boxes

POINTS = 8.0 * np.indices((12, 12)).reshape(2, -1).T + 4


def by_the_paper(predicted, logits, boxes, labels, ignore):
    """One object and one cell at a time, with Shapely."""
    best, owner = np.full(len(POINTS), np.inf), np.full(len(POINTS), BACKGROUND)
    excused = np.zeros(len(POINTS), bool)
    for index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        inside = shapely.contains_xy(polygon(np.maximum(box, [0, 0, 12, 12, -9])), *POINTS.T)
        if ignore[index]:
            excused |= inside
            continue
        cells = np.flatnonzero(inside)
        iou = np.array([polygon_iou(polygon(box), polygon(predicted[cell])) for cell in cells])

        def class_cost(wanted, score=expit(logits[cells, label])):  # noqa: B008
            entropy = -wanted * np.log(score) - (1 - wanted) * np.log(1 - score)
            return entropy * (wanted - score) ** 2

        distance = np.linalg.norm(POINTS[cells] - box[:2], axis=1) / 8
        cost = class_cost(iou) - class_cost(0) - 3 * np.log(iou + 1e-7) + 10 ** (distance - 3)
        for rank in np.argsort(cost)[: max(1, int(np.sort(iou)[-13:].sum()))]:
            if cost[rank] < best[cells[rank]]:
                best[cells[rank]], owner[cells[rank]] = cost[rank], index
    return np.where(excused & (owner < 0), IGNORED, owner)


@pytest.mark.parametrize("seed", range(3))
def test_dynamic_assignment_follows_the_published_rule(seed):
    rng = np.random.default_rng(seed)
    boxes, labels = (
        np.add(random_boxes(rng, 11, 88, (3, 45)), [4, 4, 0, 0, 0]),
        rng.integers(3, size=11),
    )
    nearest = np.linalg.norm(POINTS[:, None] - boxes[:, :2], axis=-1).argmin(axis=1)
    predicted = np.abs(boxes[nearest] + rng.normal(size=(len(POINTS), 5)) * [2, 2, 2, 2, 0.1])
    logits, ignore = rng.normal(size=(len(POINTS), 3)), np.arange(11) == 4
    objects = {"boxes": boxes, "labels": labels, "ignore": ignore, "present": np.ones(11, bool)}
    padded = {k: jnp.asarray(np.concatenate([v, np.zeros_like(v[:2])])) for k, v in objects.items()}
    given = Predicted(np.pad(POINTS, [(0, 0), (0, 3)]), predicted, logits, np.full(144, 8.0))
    expected = by_the_paper(predicted, logits, boxes, labels, ignore)
    assert np.sum(expected >= 0) > 11
    np.testing.assert_array_equal(jax.jit(assign_dynamically)(given, padded), expected)


def test_a_box_is_the_mean_of_the_neighbouring_cells_that_agree():
    anchors = Anchors(4, 1, (1,)).boxes([3], [(3, 3)])
    wanted = np.tile([500.0, 500, 8, 8, 0], (9, 1))
    # The second is the first moved and lengthened by 2, with its sides written the other way.
    wanted[4], wanted[5] = [12, 12, 40, 10, 0.1], [14, 12, 10, 42, 0.1 + np.pi / 2]
    deltas = np.c_[(wanted - anchors)[:, :2] / 32, np.log(wanted[:, 2:4] / 32), wanted[:, 4]]
    parts = (jnp.asarray(x)[None] for x in (np.zeros((9, 1)), deltas, anchors))
    neighbours = jnp.asarray(_neighbours([(3, 3, 1)]))
    stage = QualityStage(*parts, make_regression("kld"), assign_dynamically, neighbours=neighbours)
    boxes = jax.jit(stage.shapes)(jnp.array([[4]]), jnp.array([[0]]))
    np.testing.assert_allclose(boxes[0, 0], [13, 12, 41, 10, 0.1], atol=1e-4)
