import tracemalloc

import jax
import numpy as np
import pytest

from rotdet import geometry
from rotdet.geometry.neighbours import touching_pairs
from tests.support import polygon, polygon_iou, random_boxes

BOTH = pytest.mark.parametrize("nms", [geometry.nms, geometry.scene_nms])


def greedy(boxes, scores, threshold, labels):
    shapes, kept = list(map(polygon, boxes)), []
    for i in np.argsort(-scores, kind="stable"):
        rivals = (j for j in kept if labels[j] == labels[i])
        if all(polygon_iou(shapes[i], shapes[j]) <= threshold for j in rivals):
            kept.append(i)
    return np.isin(np.arange(len(boxes)), kept)


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5])
def test_both_keep_what_greedy_nms_keeps(threshold):
    rng = np.random.default_rng(4)
    boxes, labels = random_boxes(rng, 400, spread=250), rng.integers(2, size=400)
    scores = rng.random(400).round(2)  # With ties.
    expected = greedy(boxes, scores, threshold, labels)
    for shapes in (boxes, geometry.to_corners(boxes)):
        np.testing.assert_array_equal(
            geometry.scene_nms(shapes, scores, threshold, labels), expected
        )
        np.testing.assert_array_equal(geometry.nms(shapes, scores, threshold, labels), expected)


@BOTH
def test_a_suppressed_box_suppresses_nothing(nms):
    chain = np.array([[6.0 * i, 0, 10, 10, 0] for i in range(601)])
    np.testing.assert_array_equal(nms(chain, -np.arange(601.0), 0.1), np.arange(601) % 2 == 0)


@BOTH
def test_no_boxes(nms):
    assert nms(np.zeros((0, 5)), np.zeros(0), 0.5).shape == (0,)


def test_under_jit_and_vmap_with_padding():
    rng = np.random.default_rng(5)
    boxes, scores = random_boxes(rng, 120).reshape(3, 40, 5), rng.random((3, 40))
    valid = np.arange(40) < 30
    found = jax.jit(jax.vmap(lambda b, s: geometry.nms(b, s, 0.2, valid=valid)))(boxes, scores)
    assert not found[:, 30:].any()
    for keep, b, s in zip(found, boxes, scores, strict=True):
        np.testing.assert_array_equal(keep[:30], greedy(b[:30], s[:30], 0.2, np.zeros(30)))


def test_a_pile_on_one_object_is_not_paired_up():
    pile = np.tile([5.0, 5, 10, 4, 0.3], (100_000, 1))
    assert np.flatnonzero(geometry.scene_nms(pile, np.ones(len(pile)), 0.5)).tolist() == [0]


def test_touching_pairs_are_those_of_brute_force():
    rng = np.random.default_rng(6)
    a, b = (
        geometry.bounds(geometry.to_corners(random_boxes(rng, 300, 900, (1, 200)))).round(-1)
        for _ in "ab"
    )
    in_a, in_b = rng.integers(3, size=(2, 300))
    touch = ((a[:, None, :2] < b[None, :, 2:]) & (b[None, :, :2] < a[:, None, 2:])).all(-1)
    expected = np.argwhere(touch & (in_a[:, None] == in_b)).tolist()
    assert sorted(np.transpose(touching_pairs(a, b, in_a, in_b)).tolist()) == expected


def test_a_pile_of_weak_boxes_under_many_separate_ones_is_not_paired_up():
    separate = np.c_[100.0 * np.arange(3000), np.tile([0, 20, 10, 0], (3000, 1))]
    boxes = np.vstack([separate, np.tile([0, 500, 20, 10, 0], (60_000, 1))])
    tracemalloc.start()
    kept = geometry.scene_nms(boxes, np.linspace(1, 0, len(boxes)), 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.flatnonzero(kept).tolist() == list(range(3001)) and peak < 300e6
