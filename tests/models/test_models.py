import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from rotdet import InputError
from rotdet.models.layers import convolve_3x3
from rotdet.models.pretrained import find_weights, import_weights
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
    ],
)
def test_weights_come_from_a_folder_in_timms_names_and_layout(tmp_path, backbone, ours, theirs):
    kernel = np.arange(120, dtype=np.float32).reshape(5, 4, 3, 2)
    # The third layer of its stem is what marks a v1d network.
    stem = {"params/backbone/stem3/conv/kernel": np.zeros((3, 2, 4, 5))} if "d" in backbone else {}
    save_file({theirs: kernel, "conv1.6.weight": kernel}, tmp_path / "model.safetensors")
    name, path = f"params/backbone/{ours}", find_weights("", str(tmp_path))
    imported = import_weights(path, stem | {name: np.zeros((3, 2, 4, 5))})
    assert imported[name][2, 1, 3, 4] == kernel[4, 3, 2, 1]
    with pytest.raises(InputError, match=r"Set model\.backbone"):
        import_weights(path, stem | {name: np.zeros((3, 3, 4, 5))})


def test_with_no_network_the_alternatives_are_named(tmp_path):
    code = (
        "from rotdet.models import pretrained;"
        "pretrained.find_weights('timm/resnet18.tv_in1k', 'imagenet')"
    )
    result = python("-c", code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "model.weights=FOLDER" in result.stderr and "model.weights=none" in result.stderr
