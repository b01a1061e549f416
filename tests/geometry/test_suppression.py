import functools
import tracemalloc

import jax
import numpy as np
import onnxruntime
import pytest
import shapely
from onnx import helper

from rotdet import geometry
from rotdet.geometry import compiled_suppression
from rotdet.geometry.neighbours import touching_pairs
from rotdet.geometry.scene_suppression import cores
from rotdet.inference.onnx_graph import Graph, declared
from rotdet.inference.onnx_rules import OPSET
from tests.geometry.platforms import QUICKLY, take_accelerators_branch
from tests.support import polygon, polygon_iou, random_boxes


@pytest.fixture(params=["host", "cpu", "accelerator", "groups"])
def nms(request, monkeypatch):
    """Each way that `geometry.nms` may take."""
    if request.param == "host":
        return geometry.nms
    if request.param == "accelerator":
        take_accelerators_branch(monkeypatch)
    if request.param == "groups":
        monkeypatch.setattr(compiled_suppression, "_MOST_WITHOUT_GROUPS", 0)
        monkeypatch.setattr(compiled_suppression, "_GROUP", 16)
    monkeypatch.setattr(compiled_suppression, "_ACCELERATOR_BLOCK", 100)
    # A new function, so that it is traced anew.
    return jax.jit(lambda *given: geometry.nms(*given), compiler_options=QUICKLY)


def greedy(shapes, scores, threshold, labels):
    shapes = np.array([polygon(s) if len(s) == 5 else shapely.Polygon(s) for s in shapes])
    kept = np.zeros(len(shapes), bool)
    for i in np.argsort(-scores, kind="stable"):
        rivals = shapes[kept & (labels == labels[i]) & shapely.intersects(shapes[i], shapes)]
        kept[i] = all(polygon_iou(shapes[i], rival) <= threshold for rival in rivals)
    return kept


@functools.cache
def crowd(quads):
    """Near copies of boxes, or concave quadrilaterals, with classes, tied scores and padding."""
    rng = np.random.default_rng(4)
    shapes = random_boxes(rng, 100, spread=250).repeat(4, axis=0)
    shapes += rng.normal(size=shapes.shape) * [3, 3, 0.5, 0.5, 0.05]
    if quads:
        shapes = geometry.to_corners(shapes)
        shapes[::3, 0] = 0.4 * shapes[::3, 0] + 0.6 * shapes[::3, 2]
    scores, labels, valid = (
        rng.random(400).round(1),
        rng.integers(2, size=400),
        rng.random(400) < 0.9,
    )
    expected = {threshold: np.zeros(400, bool) for threshold in (0.0, 0.1, 0.6, 1.5)}
    for threshold, kept in expected.items():
        kept[valid] = greedy(shapes[valid], scores[valid], threshold, labels[valid])
    return shapes, scores, labels, valid, expected


@pytest.mark.parametrize("quads", [False, True])
def test_it_keeps_what_greedy_nms_keeps(nms, quads):
    shapes, scores, labels, valid, expected = crowd(quads)
    for threshold, kept in expected.items():
        np.testing.assert_array_equal(nms(shapes, scores, threshold, labels, valid), kept)
    if not quads:  # A chain, in which a suppressed box must suppress nothing.
        chain = np.array([[6.0 * i, 0, 10, 10, 0] for i in range(400)])
        found = nms(chain, -np.arange(400.0), 0.1, 0 * labels, valid | True)
        np.testing.assert_array_equal(found, np.arange(400) % 2 == 0)
        chain[201::2] = np.nan  # These overlap nothing, and hide none of their neighbours.
        found = nms(chain, -np.arange(400.0), 0.1, 0 * labels, valid | True)
        np.testing.assert_array_equal(found, (np.arange(400) % 2 == 0) | (np.arange(400) > 200))


@pytest.mark.parametrize("nms", [geometry.nms, geometry.scene_nms])
def test_no_boxes(nms):
    assert nms(np.zeros((0, 5)), np.zeros(0), 0.5).shape == (0,)


@pytest.mark.parametrize("quads", [False, True])
def test_shapes_that_overlap_by_more_than_the_threshold_have_touching_cores(quads):
    rng = np.random.default_rng(8)
    a = random_boxes(rng, 500, sides=(1, 80))
    b = a + rng.normal(size=a.shape) * [15, 15, 0, 0, 0]
    if quads:  # The first two overlap at one end, and their thin tails point apart.
        a, b = geometry.to_corners(a), geometry.to_corners(b)
        a[0], b[0] = [[0, 0], [99, 0], [5, 0.01], [0, 9]], [[5, 0], [-94, 0], [0, 0.01], [5, 9]]
    make = shapely.Polygon if quads else polygon
    ious = np.array([polygon_iou(make(x), make(y)) for x, y in zip(a, b, strict=True)])
    for threshold in (0.1, 0.3, 0.5):
        first, second = (cores(shapes[ious > threshold], threshold) for shapes in (a, b))
        assert first.size and (first[:2] < second[2:]).all() and (second[:2] < first[2:]).all()


def test_many_crowded_boxes_take_little_memory_plain_or_compiled():
    rng = np.random.default_rng(7)
    boxes, scores = np.float32(random_boxes(rng, 100_000, 60)), rng.random(100_000, np.float32)
    compiled = jax.jit(geometry.nms).lower(boxes, scores, 0.3).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6
    tracemalloc.start()
    kept = geometry.nms(boxes, scores, 0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    np.testing.assert_array_equal(compiled(boxes, scores, 0.3), kept)


def test_the_search_among_neighbours_runs_in_onnx(monkeypatch):
    monkeypatch.setattr(compiled_suppression, "_MOST_WITHOUT_GROUPS", 0)
    shapes, scores, labels, valid, expected = crowd(False)
    graph, scores = Graph(), np.float32(scores)
    traced = jax.make_jaxpr(lambda s: geometry.nms(shapes, s, 0.1, labels, valid))(scores)
    ends = [declared("scores", np.float32, [400])], [declared("kept", bool, [400])]
    whole = graph.finish(*ends, graph.add(traced, ["scores"]))
    model = helper.make_model_gen_version(whole, opset_imports=[helper.make_opsetid("", OPSET)])
    (kept,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"scores": scores})
    np.testing.assert_array_equal(kept, expected[0.1])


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
