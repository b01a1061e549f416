import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from rotdet import InputError
from rotdet.models.layers import convolve_3x3
from rotdet.models.pretrained import find_weights, import_weights
from rotdet.models.resnet import BACKBONES
from tests.support import python


def test_the_fast_convolution_has_xlas_gradients():
    rng = np.random.default_rng(0)
    x, kernel, weights = (
        rng.normal(size=(2, 5, 7, 3)),
        rng.normal(size=(3, 3, 3, 4)),
        rng.normal(size=(2, 5, 7, 4)),
    )

    def plain(x, kernel):
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    ours, theirs = (
        jax.grad(lambda x, k, f=f: jnp.sum(f(x, k) * weights), (0, 1))(x, kernel)
        for f in (convolve_3x3, plain)
    )
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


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
    save_file({theirs: kernel}, tmp_path / "model.safetensors")
    architecture, name = BACKBONES[backbone], f"params/backbone/{ours}"
    path = find_weights(architecture, str(tmp_path))
    assert (
        import_weights(path, architecture, {name: np.zeros((3, 2, 4, 5))})[name][2, 1, 3, 4]
        == kernel[4, 3, 2, 1]
    )
    with pytest.raises(InputError, match=r"Set model\.backbone"):
        import_weights(path, architecture, {name: np.zeros((3, 3, 4, 5))})


def test_with_no_network_the_alternatives_are_named(tmp_path):
    code = (
        "from rotdet.models import pretrained, resnet;"
        "pretrained.find_weights(resnet.BACKBONES['resnet18'], 'imagenet')"
    )
    result = python("-c", code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "model.weights=FOLDER" in result.stderr and "model.weights=none" in result.stderr
