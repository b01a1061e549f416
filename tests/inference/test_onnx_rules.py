import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax
from onnx import helper

from rotdet.inference.onnx_graph import Graph, declared
from rotdet.inference.onnx_rules import OPSET

IMAGES = np.random.default_rng(0).normal(size=(3, 6, 10, 4)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(3, 3, 2, 6)).astype(np.float32)


def in_onnx(function, shape=IMAGES.shape):
    graph, traced = Graph(), jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, np.float32))
    graph.measure("x", shape)
    (kind,) = traced.out_avals
    ends = [declared("x", np.float32, shape)], [declared("y", kind.dtype, kind.shape)]
    whole = graph.finish(*ends, graph.add(traced, ["x"]))
    model = helper.make_model_gen_version(whole, opset_imports=[helper.make_opsetid("", OPSET)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": IMAGES})[0]


def convolve(x, **options):
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": 2}
    return lax.conv_general_dilated(x, KERNEL, (2, 1), [(2, 1), (0, 3)], **layout, **options)


def doubled_until_large(image):
    return lax.while_loop(lambda x: x < 50, lambda x: 2 * x, abs(image[0, 0, 0]))


TRANSLATED = {
    "groups and dilation": lambda x: convolve(x, rhs_dilation=(2, 3)),
    "dense": lambda x: jnp.tanh(x @ KERNEL.reshape(4, -1)),
    "padding": lambda x: jnp.pad(x, [(0, 0), (1, 2), (3, 0), (0, 0)], constant_values=7),
    "filling": lambda x: jnp.take(x, np.array([[3, 4], [0, 9]]), axis=3, fill_value=-5),
    "a loop for each image": jax.vmap(doubled_until_large),
    "halves rounded up": lambda x: x[:, : -(-x.shape[1] // 4)] * ((2 - x.shape[2]) // 3),
}


@pytest.mark.parametrize("name", TRANSLATED)
def test_a_translation_with_open_lengths_gives_what_jax_does(name):
    shape = jax.export.symbolic_shape("b, 6*h, 10*w, 4")
    expected = jax.jit(TRANSLATED[name])(IMAGES)
    np.testing.assert_allclose(in_onnx(TRANSLATED[name], shape), expected, atol=1e-5)


def pool(x, window, **options):
    return lax.reduce_window(x, -np.inf, lax.max, window, (1,) * 4, "VALID", **options)


REFUSED = {
    "lhs_dilation": lambda x: convolve(x, lhs_dilation=(2, 2)),
    "preferred_element_type": lambda x: lax.dot(
        x[0, 0].astype(np.float16), np.eye(4, dtype=np.float16), preferred_element_type=np.float32
    ),
    "window_dilation": lambda x: pool(x, (1, 2, 2, 1), window_dilation=(1, 2, 2, 1)),
    "other axes": lambda x: pool(x, (1, 1, 1, 2)),
    "reshape with dimensions": lambda x: lax.reshape(x, (x.size,), dimensions=(3, 2, 1, 0)),
    "and with values of int32": lambda x: x.astype(int) & 3,
    "between values": lambda x: lax.pad(x, 0.0, [(0, 0, 1)] * 4),
    "dimension_numbers": lambda x: jnp.einsum("bhwc,bhwd->bcd", x, x),
    "3 branches": lambda x: lax.switch(x.argmax(), [jnp.sin, jnp.cos, jnp.exp], x),
    "cumsum": lambda x: x.cumsum(),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_has_no_translation_is_refused_by_name(reason):
    with pytest.raises(NotImplementedError, match=reason):
        in_onnx(REFUSED[reason])
