import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from rotdet import InputError
from rotdet.models import depthwise
from rotdet.models.backbones import BACKBONES
from rotdet.models.layers import convolve_3x3
from rotdet.models.pretrained import find_weights
from tests.support import python


@pytest.mark.parametrize("shape", [(3, 13, 10, 48), (2, 8, 8, 3), (1, 2, 3, 4)])
def test_the_fast_convolution_has_xlas_values_and_gradients(shape):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=shape), rng.normal(size=(3, 3, shape[-1], 50))
    weights = jnp.asarray(rng.normal(size=(*shape[:3], 50)))

    def plain(x, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    def with_gradients(convolve):
        values, pullback = jax.vjp(convolve, jnp.asarray(x), jnp.asarray(kernel))
        return values, *pullback(weights)

    for found, expected in zip(with_gradients(convolve_3x3), with_gradients(plain), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("backbone", "ours", "theirs"),
    [
        ("resnet18", "stem1/conv/kernel", "conv1.weight"),
        ("resnet18", "stage2_0/shortcut/conv/kernel", "layer2.0.downsample.0.weight"),
        ("resnet101", "stage3_22/unit3/conv/kernel", "layer3.22.conv3.weight"),
        ("resnet50d", "stem3/conv/kernel", "conv1.6.weight"),
        ("resnet50d", "stage1_0/shortcut/conv/kernel", "layer1.0.downsample.1.weight"),
        ("mobilenetv4", "stem/conv/kernel", "conv_stem.weight"),
        ("mobilenetv4", "stage3_5/pw_exp/conv/kernel", "blocks.2.5.pw_exp.conv.weight"),
        ("convnext_tiny", "stage2/kernel", "stages.1.downsample.1.weight"),
        ("convnext_tiny", "stage3_8/conv_dw/kernel", "stages.2.blocks.8.conv_dw.weight"),
    ],
)
def test_weights_come_from_a_folder_in_timms_names_and_layout(tmp_path, backbone, ours, theirs):
    kernel = np.arange(120, dtype=np.float32).reshape(5, 4, 3, 2)
    # The third layer of its stem is what marks a v1d network.
    deep = backbone.endswith("d")
    stem = {"params/backbone/stem3/conv/kernel": np.zeros((3, 2, 4, 5))} if deep else {}
    save_file({theirs: kernel, "conv1.6.weight": kernel}, tmp_path / "model.safetensors")
    name, path = f"params/backbone/{ours}", find_weights("", str(tmp_path))
    read = BACKBONES[backbone].read_weights
    imported = read(path, stem | {name: np.zeros((3, 2, 4, 5))})
    assert imported[name][2, 1, 3, 4] == kernel[4, 3, 2, 1]
    with pytest.raises(InputError, match=r"Set model\.backbone"):
        read(path, stem | {name: np.zeros((3, 3, 4, 5))})


@pytest.mark.parametrize(
    ("backbone", "ours", "theirs"),
    [
        ("resnet18", "stage1_0/unit1/conv/kernel", "layer1.{}.conv1.weight"),
        ("convnext_tiny", "stage3_0/fc1/kernel", "stages.2.blocks.{}.mlp.fc1.weight"),
    ],
)
def test_the_weights_of_a_deeper_network_are_refused(tmp_path, backbone, ours, theirs):
    file, kernel = tmp_path / "model.safetensors", np.ones((5, 4), np.float32)
    save_file({theirs.format(block): kernel for block in (0, 1)}, file)
    wanted = {f"params/backbone/{ours}": np.zeros((1, 1, 4, 5))}
    with pytest.raises(InputError, match="holds a deeper network"):
        BACKBONES[backbone].read_weights(file, wanted)
    if backbone == "convnext_tiny":
        assert BACKBONES["convnext_short"].read_weights(file, wanted).keys() == wanted.keys()


@pytest.mark.parametrize(("size", "stride", "rows"), [(3, 1, 5), (5, 2, 6), (3, 2, 7)])
def test_depthwise_filters_have_xlas_values_and_derivatives(size, stride, rows):
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=s)) for s in [(2, rows, 8, 3), (size, size, 1, 3)])

    def plain(x, kernel):
        layout, padding = ("NHWC", "HWIO", "NHWC"), [(size // 2, size // 2)] * 2
        dense = kernel * np.eye(3, dtype=np.float32)
        return jax.lax.conv_general_dilated(x, dense, [stride] * 2, padding, None, None, layout)

    def with_derivatives(convolve):
        values, pullback = jax.vjp(convolve, x, kernel)
        frozen = jax.grad(lambda x: jnp.sin(convolve(x, kernel)).sum())(x)
        return (
            values,
            *pullback(values),
            frozen,
            jax.jvp(convolve, (x, kernel), (x, -kernel / 2))[1],
        )

    ours = jax.jit(lambda: with_derivatives(lambda *given: depthwise.convolve(*given, stride)))()
    for found, expected in zip(ours, jax.jit(lambda: with_derivatives(plain))(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_with_no_network_the_alternatives_are_named(tmp_path):
    code = (
        "from rotdet.models import pretrained;"
        "pretrained.find_weights('timm/resnet18.tv_in1k', 'imagenet')"
    )
    result = python("-c", code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "model.weights=FOLDER" in result.stderr and "model.weights=none" in result.stderr
