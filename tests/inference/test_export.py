import json

import cv2
import jax
import numpy as np
import onnx
import onnxruntime
import pytest

from rotdet import Detector, build_detector, geometry, load_config
from rotdet.data.synthetic import make_scene
from rotdet.inference import onnx_rules
from rotdet.inference.batches import CutOffs
from rotdet.inference.export import export_model
from rotdet.settings.building import abstract_variables


def in_onnx(path):
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert [opset.domain for opset in model.opset_import] == [""]
    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["rotdet"])
    return lambda image: (*session.run(None, {"image": image}), about)


def in_stablehlo(path):
    exported = jax.export.deserialize(bytearray(path.read_bytes()))

    def run(image):
        found = jax.device_get(exported.call(image))
        parts = [found[name][found["kept"]] for name in ("corners", "scores", "labels")]
        return *parts, json.loads(found["about"].tobytes())

    return run


@pytest.mark.parametrize(("kind", "load"), [("onnx", in_onnx), ("stablehlo", in_stablehlo)])
def test_an_exported_model_finds_what_the_detector_does(
    trained, detector, cli, tmp_path, kind, load
):
    out = tmp_path / "model"
    assert cli("export", "--model", trained, "--format", kind, "--out", out)[0] == 0
    run = load(out)
    for path in sorted((trained / "scenes/test/images").iterdir())[:4]:
        corners, scores, labels, about = run(cv2.imread(path, cv2.IMREAD_COLOR_RGB))
        found = detector(path)
        assert [about["classes"][label] for label in labels] == found.names != []
        np.testing.assert_allclose(corners, found.corners, atol=0.01)
        np.testing.assert_allclose(scores, found.scores, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ("default", []),
        ("r3det", ["loss.name=dcl", "model.backbone=resnet50d", "model.stages=2"]),
        ("rsdet2", []),
    ],
)
def test_each_detector_is_the_same_in_onnx(config, settings, scenes, tmp_path):
    small = ["model.backbone=tiny", "model.width=8", "model.max_level=3", "model.weights=none"]
    small += ["model.tower_depth=1", f"data.path={scenes}"]
    built = build_detector(load_config(config, small + settings))
    run, shapes = built.run, abstract_variables(built.network)
    rng = np.random.default_rng(0)
    variables = {
        name: np.float32(rng.normal(size=x.shape) * 0.7 / np.sqrt(np.prod(x.shape[:-1])))
        if x.ndim > 1
        else np.float32(
            rng.uniform(0.5, 1, x.shape) if name.endswith(("var", "scale")) else np.zeros(x.shape)
        )
        for name, x in shapes.items()
    }
    detector, image = Detector(run, variables, 0.0), make_scene(rng, 64)[0]
    export_model(detector, "onnx", tmp_path / "model", side=64)
    corners, scores, labels, _ = in_onnx(tmp_path / "model")(image)
    # Every candidate passes a cut-off of 0, so the image counts as crowded.
    ours = detector._runner.run(variables, [image], CutOffs(0, 0))[0]
    shapes = ours.shapes
    np.testing.assert_allclose(scores, ours.scores, atol=1e-4)
    assert labels.tolist() == ours.labels.tolist() != []
    expected = shapes if shapes.ndim == 3 else geometry.to_corners(shapes)
    np.testing.assert_allclose(corners, expected, atol=0.02)


def test_what_cannot_be_exported_is_refused_and_nothing_is_written(
    trained, cli, tmp_path, monkeypatch
):
    command = ["export", "--model", trained, "--format", "onnx", "--out", tmp_path / "model"]
    with monkeypatch.context() as patch:
        patch.delitem(onnx_rules.RULES, "top_k")
        status, _, said = cli(*command)
    assert status == 2 and "it uses top_k" in said and not list(tmp_path.iterdir())
    (tmp_path / "model").write_text("mine")
    assert "would be overwritten" in cli(*command)[2] and (tmp_path / "model").read_text() == "mine"
