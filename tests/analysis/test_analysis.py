import jax.numpy as jnp
import numpy as np
import pytest

from rotdet import InputError, analysis, read_dataset
from tests.losses import reference
from tests.support import shapely_iou

P, T = np.array([12, 9, 36, 12, 0.5]), np.array([10, 10, 40, 10, 0.3])


def squared(prediction, target):
    return ((prediction - target) ** 2).sum()


def renders(result):
    return result.plot()._repr_png_().startswith(b"\x89PNG")


def test_gradients_of_named_and_own_losses():
    found = analysis.gradients(["kld", squared], P, T)
    np.testing.assert_allclose(found.gradient["squared"], 2 * (P - T), rtol=1e-5)
    slopes = reference.finite_differences(lambda p: reference.kld(p, T), P)
    np.testing.assert_allclose(found.gradient["kld"], slopes, rtol=1e-4)
    assert renders(found)


@pytest.mark.parametrize(
    ("over", "value", "prediction", "target"),
    [
        ("angle", 90, [12, 9, 36, 12, 0.5 + np.pi / 2], T),
        ("offset", 3, [15, 9, 36, 12, 0.5], T),
        ("size", 2, [12, 9, 72, 24, 0.5], T),
        ("aspect_ratio", 16, [12, 9, 72, 6, 0.5], [10, 10, 80, 5, 0.3]),
        ("scale", 2, [24, 18, 72, 24, 0.5], [20, 20, 80, 20, 0.3]),
    ],
)
def test_each_sweep_varies_what_it_names(over, value, prediction, target):
    found = analysis.sweep("gwd", over, prediction=P, target=T, values=[value])
    assert found.value["gwd"][0] == pytest.approx(reference.gwd(prediction, target), abs=1e-5)
    assert renders(analysis.sweep("gwd", over))


def test_the_iou_loss_agrees_with_iou_and_gwd_less():
    found = analysis.against_iou(["iou", "gwd"], count=200)
    np.testing.assert_allclose(found.iou, shapely_iou(found.prediction, found.target), atol=1e-9)
    assert found.agreement["gwd"] < 0.9 < 0.999 < found.agreement["iou"]
    assert renders(found)


def test_kld_reaches_a_distant_target_and_the_iou_loss_cannot_start():
    found = analysis.descend(["kld", "iou"], [50, -20, 30, 20, -0.6], T)
    assert found.iou["kld"][-1] > 0.95
    np.testing.assert_allclose(found.boxes["iou"][-1], [50, -20, 30, 20, -0.6], rtol=1e-5)
    assert renders(found)


def test_a_models_gradient_is_shared_out_by_object_and_parameter(detector, trained):
    sample = read_dataset(trained / "scenes").split("test")[0]
    found = analysis.model_gradients(detector, sample)
    assert found.gradient.shape == (len(sample.labels), 5) and (found.gradient > 0).all()
    assert renders(found)
    growing = analysis.model_gradients(
        detector, sample, lambda p, t: 3 * jnp.log(p[..., 2] * p[..., 3]) / 2
    )
    np.testing.assert_allclose(
        growing.gradient[:, 2], 3 * found.anchors / found.anchors.sum(), rtol=1e-5
    )
    assert np.delete(growing.gradient, 2, axis=1).max() < 1e-5
    with pytest.raises(InputError, match="differently"):
        analysis.model_gradients(detector, sample, "ril")
