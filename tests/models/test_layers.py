import jax
import numpy as np
import pytest

from rotdet.models.layers import AXIS, Conv, ConvNorm, convolve_3x3


def test_live_statistics_need_no_axis_and_span_the_axis_where_there_is_one():
    layer, x = ConvNorm(3, size=1), np.float32(np.random.default_rng(0).normal(size=(4, 2, 2, 3)))
    x[2:] += 5
    variables = layer.init(jax.random.key(0), x, False)

    def run(x):
        return layer.apply(variables, x, True, mutable="batch_stats")[0]

    y = x @ np.array(variables["params"]["conv"]["kernel"][0, 0])
    expected = (y - y.mean((0, 1, 2))) / np.sqrt(y.var((0, 1, 2)) + 1e-5)
    np.testing.assert_allclose(jax.jit(run)(x), expected, atol=1e-4)
    halves = jax.jit(jax.vmap(run, axis_name=AXIS))(x.reshape(2, 2, 2, 2, 3))
    np.testing.assert_allclose(halves.reshape(x.shape), expected, atol=1e-4)


def test_the_fast_convolution_has_xlas_forward_derivative():
    rng = np.random.default_rng(0)
    x, dx = rng.standard_normal((2, 3, 13, 10, 48), np.float32)
    kernel, dkernel = rng.standard_normal((2, 3, 3, 48, 50), np.float32)

    def plain(x, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    _, found = jax.jit(lambda *pair: jax.jvp(convolve_3x3, *pair))((x, kernel), (dx, dkernel))
    expected = plain(dx, kernel) + plain(x, dkernel)
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


def lowered_gradient(size, stride, dtype, platform):
    layer, x = Conv(48, size, stride), jax.ShapeDtypeStruct((2, 16, 16, 48), dtype)
    variables = jax.eval_shape(layer.init, jax.random.key(0), x)
    gradient = jax.jit(jax.grad(lambda *given: (layer.apply(*given) ** 2).sum(), (0, 1)))
    return gradient.trace(variables, x).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2)])
def test_accelerators_are_told_not_to_round_float32(size, stride, platform):
    lines = lowered_gradient(size, stride, "float32", platform).splitlines()
    products = [line for line in lines if ".convolution" in line or ".dot_general" in line]
    assert len(products) == 3 and all("HIGHEST" in line for line in products)


def test_a_cpus_gradient_is_winograds_and_has_no_scatter():
    text = lowered_gradient(3, 1, "float32", "cpu")
    assert ".gather" in text and ".scatter" not in text and ".convolution" not in text
