"""The papers' claims, each beside a loss that fails it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotdet import analysis, geometry, losses
from tests.support import random_boxes

P, T = jnp.array([12, 9, 36, 12, 0.5]), jnp.array([10, 10, 40, 10, 0.3])


@given(scale=st.floats(2, 100))
def test_kld_is_scale_invariant_and_gwd_is_not(scale):
    zoom = jnp.array([scale] * 4 + [1])
    assert losses.kld(P * zoom, T * zoom) == pytest.approx(float(losses.kld(P, T)), abs=1e-5)
    assert losses.gwd(P * zoom, T * zoom) > losses.gwd(P, T) + 0.05


def test_horizontal_kld_is_l2_on_the_usual_deltas_and_gwd_is_not():
    rng = np.random.default_rng(8)
    targets = random_boxes(rng, 50) * [1, 1, 1, 1, 0]
    deltas = rng.normal(0, 0.004, (50, 4))
    sides = targets[:, 2:4]
    predictions = np.c_[
        targets[:, :2] + deltas[:, :2] * sides, sides * np.exp(deltas[:, 2:]), targets[:, 4]
    ]
    l2 = deltas**2 @ [2, 2, 1, 1]
    with jax.enable_x64():
        np.testing.assert_allclose(losses.kl_divergence(predictions, targets), l2, rtol=0.02)
        ratio = np.array(losses.wasserstein_squared(predictions, targets)) / l2
    assert ratio.max() > 10 * ratio.min()


def test_kld_gradients_follow_the_published_formulas():
    rng = np.random.default_rng(9)
    a, b = random_boxes(rng, 100), random_boxes(rng, 100)
    (xa, ya, wa, ha, ta), (xb, yb, wb, hb, tb) = a.T, b.T
    cb, sb, d = np.cos(tb), np.sin(tb), ta - tb
    s2, c2 = np.sin(d) ** 2, np.cos(d) ** 2
    u, v = (xa - xb) * cb + (ya - yb) * sb, -(xa - xb) * sb + (ya - yb) * cb
    q = 0.5 * (wa**2 - ha**2) * (1 / hb**2 - 1 / wb**2)
    along, across = 4 * u / wb**2, 4 * v / hb**2
    centre = np.array([along * cb - across * sb, along * sb + across * cb])
    by_a = [
        *centre,
        (wa**2 * (c2 / wb**2 + s2 / hb**2) - 1) / wa,
        (ha**2 * (c2 / hb**2 + s2 / wb**2) - 1) / ha,
        q * np.sin(2 * d),
    ]
    by_b = [
        *-centre,
        (1 - (4 * u**2 + wa**2 * c2 + ha**2 * s2) / wb**2) / wb,
        (1 - (4 * v**2 + ha**2 * c2 + wa**2 * s2) / hb**2) / hb,
        4 * u * v * (1 / wb**2 - 1 / hb**2) - q * np.sin(2 * d),
    ]
    with jax.enable_x64():
        found = jax.vmap(jax.grad(losses.kl_divergence, (0, 1)))(a, b)
        np.testing.assert_allclose(found, np.transpose([by_a, by_b], (0, 2, 1)), rtol=1e-7)


def test_kld_modulates_its_gradient_by_shape_and_its_rivals_do_not():
    rivals = [losses.kl_divergence, losses.smooth_l1, losses.wasserstein_squared]
    ratios = np.array([2.0, 4.0, 8.0])
    turned = analysis.sweep(rivals, "aspect_ratio", values=ratios).gradient
    expected = 0.5 * (ratios - 1 / ratios) ** 2 * np.sin(0.1)
    np.testing.assert_allclose(turned["kl_divergence"][:, 4], expected, rtol=1e-4)
    assert np.ptp(turned["smooth_l1"][:, 4]) < 1e-6
    shifted = analysis.gradients(rivals, [1, 1, 80, 10, 0], [0, 0, 80, 10, 0]).gradient
    across_over_along = {name: gradient[1] / gradient[0] for name, gradient in shifted.items()}
    assert across_over_along == pytest.approx(
        {"kl_divergence": 64, "smooth_l1": 1, "wasserstein_squared": 1}
    )


def test_published_rotation_sensitivity_example():
    p, t = [0, 0, 25, 10, np.radians(-1)], [0, 0, 10, 25, np.radians(-89)]
    assert losses.smooth_l1(p, t, beta=0) == pytest.approx(3.368, abs=1e-3)
    assert losses.modulated(p, t, beta=0) == pytest.approx(0.0349, abs=1e-4)
    assert losses.kl_divergence(t, p) == pytest.approx(0.002686, abs=1e-6)


@pytest.mark.parametrize(
    ("jumping", "continuous"),
    [("smooth_l1", "modulated"), ("smooth_l1_quad", "modulated_quad"), ("smooth_l1_quad", "ril")],
)
def test_modulated_losses_are_continuous_where_smooth_l1_jumps(jumping, continuous):
    target = [0, 0, 2.5, 1, np.radians(-1)]
    turns = np.linspace(-10, 10, 400)
    values = analysis.sweep([jumping, continuous], "angle", target=target, values=turns).value
    assert np.abs(np.diff(values[jumping])).max() > 2
    assert np.abs(np.diff(values[continuous])).max() < 0.01


@pytest.mark.parametrize("name", ["kld", "gwd", "probiou", "kfiou"])
def test_a_square_turns_only_with_the_square_term(name):
    start, target = [0, 0, 30, 30, 0.1], [0, 0, 30, 30, 0.6]
    variants = {"published": name, "ours": analysis.box_loss(name, square_weight=1.0)}
    found = analysis.gradients(variants, start, target)
    assert found.gradient["published"][4] == pytest.approx(0, abs=1e-6)
    assert found.gradient["ours"][4] < -0.3


def test_the_square_term_ignores_quarter_turns_and_long_boxes():
    assert losses.square_angle([0, 0, 9, 9, np.pi / 2], [0, 0, 9, 9, 0]) < 1e-9
    assert losses.square_angle([0, 0, 40, 9, 0.7], [0, 0, 40, 9, 0]) < 1e-5


def test_gaussian_losses_ignore_the_convention():
    twin = geometry.to_convention(T, "oc")
    for loss in (losses.kld, losses.gwd, losses.probiou, losses.kfiou):
        assert loss(P, twin) == pytest.approx(float(loss(P, T)), abs=1e-5)
    assert losses.smooth_l1(P, twin) > losses.smooth_l1(P, T) + 1
