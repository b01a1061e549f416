"""Feature refinement and RoIAlign against slow loops over SciPy's interpolation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

from rotdet.detectors.assignment import BACKGROUND, IGNORED
from rotdet.detectors.sampled import sample_anchors
from rotdet.models.refinement import FeatureRefinement
from rotdet.models.sampling import roi_align
from tests.losses.reference import finite_differences

RNG = np.random.default_rng(0)


def at(features, x, y):
    point = [[y - 0.5], [x - 0.5]]
    planes = np.moveaxis(features, -1, 0)
    return np.concatenate(
        [scipy.ndimage.map_coordinates(p, point, order=1, mode="nearest") for p in planes]
    )


def convolve(x, layer):
    kernel = np.asarray(layer["kernel"], float)
    planes = [
        sum(
            scipy.ndimage.correlate(x[..., i], kernel[..., i, o], mode="constant")
            for i in range(x.shape[-1])
        )
        for o in range(kernel.shape[-1])
    ]
    return np.stack(planes, axis=-1) + np.asarray(layer["bias"])


def assert_same_with_gradients(ours, theirs, x):
    np.testing.assert_allclose(ours(x), theirs(x), atol=1e-4)
    weights = RNG.normal(size=theirs(x).shape)
    slopes = finite_differences(lambda x: np.sum(theirs(x) * weights), x, 1e-3)
    np.testing.assert_allclose(jax.grad(lambda x: jnp.sum(ours(x) * weights))(x), slopes, atol=1e-4)


@pytest.mark.parametrize(("form", "count"), [("plain", 1), ("residual", 1), ("convolved", 5)])
def test_feature_refinement(form, count):
    x, points = RNG.normal(size=(3, 4, 2)), RNG.uniform(-1, 5, (3, 4, count, 2))
    module = FeatureRefinement(form)
    shapes = jax.eval_shape(module.init, jax.random.key(0), x[None], points[None])
    variables = jax.tree.map(lambda shape: RNG.normal(0, 0.5, shape.shape), shapes)

    def convolved(x, wide, tall, point):
        return convolve(convolve(x, wide), tall) + convolve(x, point)

    def slow(x):
        mixed = x if form == "plain" else convolved(x, **variables["params"])
        found = [[sum(at(mixed, *point) for point in cell) for cell in row] for row in points]
        return mixed + np.array(found) + (x if form == "residual" else 0)

    assert_same_with_gradients(
        jax.jit(lambda x: module.apply(variables, x[None], points[None])[0]), slow, x
    )


def test_roi_align_reads_each_box_from_its_level():
    coarse = RNG.normal(size=(3, 3, 2))
    boxes = np.array([[20, 15, 30, 22, 0], [3, 38, 9, 5, 0], [20, 24, 130, 120, 0]], float)

    def slow(fine):
        pooled = np.zeros((3, 2, 2, 2))
        for n, (features, stride) in enumerate([(fine, 4), (fine, 4), (coarse, 8)]):
            cx, cy, w, h, _ = boxes[n] / stride
            for i, j in itertools.product(range(4), repeat=2):
                x, y = cx - w / 2 + (j + 0.5) * w / 4, cy - h / 2 + (i + 0.5) * h / 4
                pooled[n, i // 2, j // 2] += at(features, x, y) / 4
        return pooled

    ours = jax.jit(lambda fine: roi_align([fine, coarse], [2, 3], jnp.asarray(boxes), size=2))
    assert_same_with_gradients(ours, slow, RNG.normal(size=(6, 7, 2)))


def test_sampling_limits_positives_and_never_takes_ignored_anchors():
    match = jnp.array([0] * 10 + [IGNORED] * 10 + [BACKGROUND] * 4)
    rows, sampled = sample_anchors(jax.random.key(0), match, 8, 0.25)
    assert sampled.tolist() == [0] * 2 + [BACKGROUND] * 4 + [IGNORED] * 2
    assert len(set(rows.tolist())) == 8 and match[rows[:6]].tolist() == sampled[:6].tolist()
