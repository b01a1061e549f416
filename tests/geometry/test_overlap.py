import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from jax.test_util import check_grads

from rotdet import geometry
from rotdet.geometry.dispatch import run_on_host
from tests.support import polygon_iou, random_boxes, shapely_iou

RNG = np.random.default_rng(1)
A, B = (random_boxes(RNG, 1500).astype(np.float32) for _ in range(2))


def test_reference_cases_in_both_orders(shared):
    cases = json.loads((shared / "cases/iou.json").read_text())
    a, b, expected = (np.array([case[key] for case in cases]) for key in ("a", "b", "iou"))
    for x, y in ((a, b), (b, a)):
        np.testing.assert_allclose(jax.jit(geometry.iou)(x, y), expected, atol=1e-4)
        np.testing.assert_allclose(geometry.iou(x, y), expected, atol=1e-6)
        pairs = geometry.pairwise_iou(jnp.asarray(x), jnp.asarray(y))
        np.testing.assert_allclose(np.diag(pairs), expected, atol=1e-4)
        quads = geometry.quad_iou(geometry.to_corners(x), geometry.to_corners(y))
        np.testing.assert_allclose(quads, expected, atol=1e-6)
        gradients = jax.jit(jax.vmap(jax.grad(geometry.iou, (0, 1))))(x, y)
        assert np.isfinite(gradients).all()


def test_random_pairs_match_shapely():
    expected = shapely_iou(A, B)
    assert 0.3 < np.mean(expected > 0) < 0.9
    found = jax.jit(geometry.iou)(A, B)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(found[expected == 0], 0)
    np.testing.assert_allclose(geometry.iou(A.astype(float), B.astype(float)), expected, atol=1e-12)


@pytest.mark.parametrize("noise", [1e-6, 1e-4, 1e-2])
def test_near_identical_pairs_match_shapely(noise):
    near = (A + noise * np.random.default_rng(2).normal(size=A.shape)).astype(np.float32)
    expected = shapely_iou(A, near)
    np.testing.assert_allclose(jax.jit(geometry.iou)(A, near), expected, atol=1e-5)
    quads = jax.jit(geometry.quad_iou)(geometry.to_corners(A), geometry.to_corners(near))
    np.testing.assert_allclose(quads, expected, atol=1e-4)


def test_gradient_matches_finite_differences():
    with jax.enable_x64():
        a, b = jnp.asarray(A[:50], float), jnp.asarray(B[:50], float)
        check_grads(jax.jit(geometry.iou), (a, b), order=1, eps=1e-6)
        upright = jnp.array([0.0, 0, 10, 4, 0]), jnp.array([3.0, 1, 9, 5, 0])
        check_grads(jax.jit(geometry.iou), upright, order=1, eps=1e-6)


def test_pairwise_keeps_the_kind_and_precision_of_its_input():
    far = A[:70].astype(float) + np.array([4e6, 5e6, 0, 0, 0])
    found = geometry.pairwise_iou(far, far[:3])
    assert isinstance(found, np.ndarray)
    np.testing.assert_allclose(found[:, 2], shapely_iou(A[:70], [A[2]] * 70), atol=1e-8)
    assert isinstance(geometry.pairwise_iou(jnp.asarray(A[:2]), B[:3]), jax.Array)
    assert geometry.pairwise_iou([], B[:3]).shape == (0, 3)
    with pytest.raises(ValueError, match=r"\(\.\.\., 5\)"):
        geometry.iou(np.zeros(4), np.zeros(4))


@pytest.mark.parametrize("whole_pixels", [False, True])
def test_quadrilaterals_of_any_shape_match_shapely(whole_pixels):
    quads = np.random.default_rng(3).uniform(0, 8, (2, 1500, 4, 2))
    a, b = geometry.order_corners(quads.round() if whole_pixels else quads)
    shapes = [(shapely.Polygon(x), shapely.Polygon(y)) for x, y in zip(a, b, strict=True)]
    valid = [x.is_valid and y.is_valid for x, y in shapes]
    assert whole_pixels or all(valid)
    assert any(x.area < 0.9 * x.convex_hull.area for x, _ in shapes)
    expected = [polygon_iou(*pair) for pair, good in zip(shapes, valid, strict=True) if good]
    np.testing.assert_allclose(geometry.quad_iou(a[valid], b[valid, ::-1]), expected, atol=1e-10)


@pytest.mark.parametrize(("n", "m", "spread"), [(700, 530, 60), (700, 530, 3000), (1, 5000, 60)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pairwise_in_tiles_or_by_neighbours_is_the_plain_iou(n, m, spread, dtype):
    rng = np.random.default_rng(0)
    a, b = (random_boxes(rng, count, spread).astype(dtype) for count in (n, m))
    found = geometry.pairwise_iou(a, b)
    assert found.dtype == dtype and found.any()
    expected = geometry.iou(a[:, None], b[None])
    np.testing.assert_allclose(found, expected, atol=50 * np.finfo(dtype).eps)


def test_plain_calls_on_many_lengths_compile_nothing_new(caplog):
    def work(count):
        boxes = jax.device_put(random_boxes(np.random.default_rng(count), count, 300).astype("f4"))
        scores = jax.device_put(np.linspace(0, 1, count, dtype="f4"))
        results = geometry.pairwise_iou(boxes, boxes), geometry.nms(boxes, scores, 0.1)
        return (
            *results,
            geometry.iou(boxes, boxes),
            geometry.from_points(geometry.to_corners(boxes)),
        )

    for count in (50, 400, 1100):
        work(count)
    with jax.log_compiles():
        assert all(isinstance(x, jax.Array) for count in range(3, 1100, 97) for x in work(count))
    assert "Compiling" not in caplog.text


def test_equal_boxes_are_at_rest():
    gradients = jax.jit(jax.vmap(jax.grad(geometry.iou, (0, 1))))(A, A)
    np.testing.assert_allclose(gradients, 0, atol=1e-5)


def test_float64_stays_off_a_tpu(monkeypatch):
    a, b = A[:50].astype(float), B[:50].astype(float)
    expected = shapely_iou(a, b)
    assert run_on_host(geometry.iou, a, b).devices() == set(jax.local_devices(backend="cpu")[:1])

    def no_cpu(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", no_cpu)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert isinstance(run_on_host(geometry.iou, a, b), np.ndarray)
    np.testing.assert_allclose(np.diag(geometry.pairwise_iou(a, b)), expected, atol=1e-12)
