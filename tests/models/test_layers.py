import jax
import numpy as np

from rotdet.models.layers import AXIS, ConvNorm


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
