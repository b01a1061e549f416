import functools
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rotdet import InputError, analysis, geometry, losses
from rotdet.detectors.loss_types import LOSSES
from tests.geometry.platforms import QUICKLY
from tests.losses import reference
from tests.support import random_boxes

RNG = np.random.default_rng(7)
TARGETS = geometry.to_convention(random_boxes(RNG, 24, sides=(12, 60)), "oc")
PREDICTIONS = TARGETS + RNG.normal(size=TARGETS.shape) * [2, 2, 2, 2, 0.3] * RNG.random((24, 1))
PREDICTIONS[::2, 2:] = PREDICTIONS[::2][:, [3, 2, 4]] + [0, 0, np.pi / 2]  # The twin form.
ANCHORS = random_boxes(RNG, 24)
BOXES, WITH_ANCHORS = (PREDICTIONS, TARGETS), (PREDICTIONS, TARGETS, ANCHORS)
QUADS = tuple(map(geometry.to_corners, BOXES))
LOGITS = RNG.normal(0, 2, (24, 18))
DIRECTIONS = ["target_prediction", "prediction_target", "min", "max", "jeffreys", "js"]

CASES = [
    *(("kld", BOXES, {"direction": direction}) for direction in DIRECTIONS),
    ("kld", BOXES, {"f": "sqrt", "tau": 2}),
    ("gwd", BOXES, {}),
    ("gwd", BOXES, {"f": "log1p", "tau": 1}),
    ("probiou", BOXES, {}),
    *(("kfiou", WITH_ANCHORS, {"form": form}) for form in ("linear", "exp")),
    *(("iou", BOXES, {"form": form}) for form in ("linear", "log", "exp")),
    ("smooth_l1", WITH_ANCHORS, {}),
    ("modulated", WITH_ANCHORS, {}),
    ("smooth_l1_quad", (*QUADS, ANCHORS), {}),
    ("modulated_quad", (*QUADS, ANCHORS), {}),
    ("ril", (QUADS[0][:, [2, 0, 1, 3]], QUADS[1]), {}),
    *(
        ("csl", (LOGITS, TARGETS), {"window": window, "radius": 2})
        for window in ("gaussian", "pulse", "rectangle", "triangle")
    ),
    *(
        ("dcl", (LOGITS[:, :8], TARGETS), {"code": code, "angle_aware": aware})
        for code in ("binary", "gray")
        for aware in (False, True)
    ),
]


@pytest.mark.parametrize(
    ("name", "arguments", "options"), CASES, ids=[f"{case[0]}{case[2]}" for case in CASES]
)
def test_value_and_gradient_match_the_definition(name, arguments, options):
    ours, theirs = (functools.partial(getattr(m, name), **options) for m in (losses, reference))
    with jax.enable_x64():
        values, gradients = map(np.array, jax.jit(jax.vmap(jax.value_and_grad(ours)))(*arguments))
    for value, gradient, first, *rest in zip(values, gradients, *arguments, strict=True):
        assert value == pytest.approx(theirs(first, *rest), rel=1e-6)
        slopes = reference.finite_differences(lambda x, rest=rest: theirs(x, *rest), first)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(jax.jit(ours)(*arguments), values, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["iou", "kld", "gwd", "probiou"])
def test_numpy_boxes_in_map_coordinates_keep_their_precision(name):
    p, t = np.array([0.02, 0, 2, 1, 0.3]), np.array([0, 0, 2, 1, 0.3])
    far = np.array([500_000, 5_400_000, 0, 0, 0])
    found = getattr(losses, name)(p + far, (t + far).tolist())
    assert found.dtype == np.float64
    assert found == pytest.approx(getattr(reference, name)(p, t), rel=1e-7)
    assert not jax.config.jax_enable_x64


def wasserstein_by_definition(p, t):
    return math.expm1(1 / (1 - reference.gwd(p, t, "log1p", 1)) - 1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (losses.kl_divergence, lambda p, t: reference.kl(*map(reference.gaussian, (p, t)))),
        (losses.kld, reference.kld),
        (losses.js_divergence, functools.partial(reference.kld, direction="js")),
        (losses.bhattacharyya, lambda p, t: reference.probiou(p, t) ** 2),
        (losses.wasserstein_squared, wasserstein_by_definition),
        (losses.kalman_overlap, lambda p, t: 1 - reference.kfiou(np.r_[t[:2], p[2:]], t, t)),
    ],
)
def test_the_hessian_is_whole_where_the_prediction_equals_the_target(ours, theirs):
    boxes, steps = TARGETS[:6], np.random.default_rng(0).normal(size=(6, 5)) * [1, 1, 1, 1, 0.03]
    hessians = np.array(jax.jit(jax.vmap(jax.hessian(ours)))(boxes, boxes))
    for box, step, hessian in zip(boxes, steps, hessians, strict=True):
        # Steps of two sizes give the curvature without the value at the middle.
        near, far = (sum(theirs(box + s * step, box) for s in (h, -h)) for h in (1e-3, 2e-3))
        assert step @ hessian @ step == pytest.approx((far - near) / 3e-6, rel=1e-3)


def test_iou_smooth_l1_has_the_size_of_iou_and_the_direction_of_smooth_l1():
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(losses.iou_smooth_l1)))(*WITH_ANCHORS)
    for value, gradient, p, *rest in zip(values, gradients, *WITH_ANCHORS, strict=True):
        distance = reference.smooth_l1(p, *rest)
        factor = reference.iou(p, rest[0], "exp") / (distance + 1e-5)
        assert value == pytest.approx(distance * factor, abs=1e-5)
        slopes = reference.finite_differences(lambda x, r=rest: reference.smooth_l1(x, *r), p)
        np.testing.assert_allclose(gradient, factor * slopes, rtol=2e-3, atol=1e-5)


def test_published_test_vector():
    p, t = jnp.array([12, 9, 36, 12, 0.5]), jnp.array([10, 10, 40, 10, 0.3])
    figures = [
        (geometry.iou(p, t), 0.616176),
        (losses.kl_divergence(p, t), 0.312261),
        (losses.kl_divergence(t, p), 0.273548),
        (losses.wasserstein_squared(p, t), 21.007689),
        (losses.kld(p, t), 0.194722),
        (losses.js_divergence(p, t), 0.068323),
        (1 - losses.probiou(p, t), 0.705445),
        (losses.kalman_overlap(p, t), 0.308813),
        (jax.grad(losses.kl_divergence)(p, t), [0.022137, -0.057899, 0.008043, 0.032226, 2.102859]),
        (
            jax.grad(losses.kl_divergence, 1)(t, p),
            [0.027912, -0.04288, -0.005386, -0.016605, 1.86071],
        ),
    ]
    for found, expected in figures:
        np.testing.assert_allclose(found, expected, atol=2e-6, rtol=2e-6)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_degenerate_boxes_stay_finite(shared, dtype):
    cases = json.loads((shared / "cases/losses.json").read_text())
    p, t = (np.array([case[key] for case in cases]) for key in ("prediction", "target"))
    p, t = jnp.asarray(np.r_[p, t], dtype), jnp.asarray(np.r_[t, p], jnp.float32)
    everything = {name: analysis.box_loss(name) for name in LOSSES}
    everything |= {d: analysis.box_loss("kld", direction=d, f="sqrt") for d in DIRECTIONS}
    everything["squares"] = analysis.box_loss("kld", square_weight=1.0)
    options = QUICKLY if dtype == jnp.bfloat16 else None
    for name, loss in everything.items():
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(loss)), compiler_options=options)(
            p, t
        )
        assert jnp.isfinite(values).all() and jnp.isfinite(gradients).all(), name


def test_bad_options_are_named():
    with pytest.raises(InputError, match="Did you mean 'jeffreys'"):
        losses.kld(*BOXES, direction="jefreys")
    with pytest.raises(InputError, match="at least 1"):
        losses.kld(*BOXES, tau=0.5)
