import json
import pickle
import shutil
import zipfile

import cv2
import jax
import numpy as np
import onnx
import onnxruntime
import pytest

from rotdet import Detector, InputError, build_detector, geometry, load_config
from rotdet.inference import onnx_rules
from rotdet.inference.export import export
from rotdet.inference.onnx_file import all_nodes
from rotdet.settings.building import abstract_variables
from rotdet.workdir import open_model
from tests.inference.painted import cell_detector, painted
from tests.support import ROOT, python

FORMS = {
    "one": {},
    "batch": {"batch": "any", "side": (128, 256)},
    "plain": {"nms": False, "batch": 2, "side": (128, 256)},
}


@pytest.fixture(scope="module")
def files(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    return {name: export(trained, folder / f"{name}.onnx", **form) for name, form in FORMS.items()}


@pytest.fixture(scope="module")
def images(trained):
    paths = sorted((trained / "scenes/test/images").iterdir())[:6]
    return [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in paths]


@pytest.fixture(scope="module")
def wide(images, trained):
    """Three images of 128 x 256, and what is in them when they are not padded."""
    detector = Detector.load(trained)
    detector._runner.shape = 128, 256
    batch = np.concatenate([images[:3], images[3:]], axis=2)
    return batch, detector(batch, scale=1)


def assert_same(corners, scores, labels, expected):
    assert labels.tolist() == expected.labels.tolist() != []
    np.testing.assert_allclose(corners, expected.corners, atol=0.01)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4)


def test_the_usual_file_takes_one_square_image_and_describes_itself(files, images, detector):
    onnx.checker.check_model(onnx.load(files["one"]), full_check=True)
    session = onnxruntime.InferenceSession(files["one"].path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["rotdet"])
    assert session.get_inputs()[0].shape == [about["side"], about["side"], 3] == [128, 128, 3]
    assert about["classes"] == list(detector.classes)
    for image in images:
        assert_same(*session.run(None, {"image": image}), detector(image))
    assert "one.onnx" in files["one"]._repr_html_() and "match Detector's" in str(files["one"])


def test_a_file_takes_any_number_of_wide_images(files, wide):
    session, (batch, expected) = onnxruntime.InferenceSession(files["batch"].path), wide
    for count in (1, 3):
        *parts, kept = session.run(None, {"image": batch[:count]})
        for index in range(count):
            assert_same(*(part[index][kept[index]] for part in parts), expected[index])


def test_the_plain_network_runs_in_opencv(files, wide, detector):
    network, (batch, expected) = cv2.dnn.readNetFromONNX(str(files["plain"].path)), wide
    network.setInput(batch[:2])
    boxes, scores = (output[1] for output in network.forward(["boxes", "scores"]))
    rows, labels = np.nonzero(scores >= detector.min_score)
    boxes, scores = boxes[rows, labels % boxes.shape[1]], scores[rows, labels]
    kept = np.flatnonzero(geometry.nms(boxes, scores, detector.run.nms_iou, labels))
    kept = kept[np.argsort(-scores[kept])]
    assert_same(geometry.to_corners(boxes[kept]), scores[kept], labels[kept], expected[1])


# The operators of ours that TensorRT 10 takes, by the types of their data. The source is
# docs/operators.md of github.com/onnx/onnx-tensorrt.
REAL, WHOLE, LOGICAL = {"FLOAT"}, {"INT32", "INT64"}, {"BOOL"}
TENSORRT = {
    operator: types
    for types, operators in [
        (REAL, "Atan AveragePool Conv Cos Exp Floor Log MaxPool Pow Reciprocal Sigmoid Sin Sqrt"),
        (REAL, "Erf Pad"),
        (REAL | WHOLE, "Abs Add ArgMax ArgMin Div Equal Greater GreaterOrEqual Less LessOrEqual"),
        (REAL | WHOLE, "Max Min Mod Mul Neg Range ReduceMax ReduceMin ReduceSum Sign Sub TopK"),
        (REAL | WHOLE | LOGICAL, "Concat Expand Gather Identity If Loop Reshape Slice Split"),
        (REAL | WHOLE | LOGICAL, "Shape Squeeze Transpose Unsqueeze Where"),
        (REAL | WHOLE | LOGICAL | {"UINT8"}, "Cast"),
        (LOGICAL, "And Not Or Xor"),
    ]
    for operator in operators.split()
}
CONSTANT_INPUT = {"Slice": 3, "TopK": 1, "Squeeze": 1, "Unsqueeze": 1}
CONSTANT_INPUT |= dict.fromkeys(["ReduceMax", "ReduceMin", "ReduceSum"], 1)


def tensorrt_objections(path):
    model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    assert [(opset.domain, 9 <= opset.version <= 20) for opset in model.opset_import] == [
        ("", True)
    ]
    nodes = list(all_nodes(model.graph.node))
    graphs = [model.graph, *(a.g for node in nodes for a in node.attribute if a.HasField("g"))]
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    types = {name: tensor.data_type for name, tensor in constants.items()}
    for value in (v for graph in graphs for v in [*graph.input, *graph.value_info]):
        types[value.name] = value.type.tensor_type.elem_type
    for node in nodes:
        kind, fixed = node.op_type, node.input[CONSTANT_INPUT.get(node.op_type, 99) :][:1]
        data = onnx.TensorProto.DataType.Name(types[node.input[kind in ("Where", "Loop")]])
        if data not in TENSORRT.get(kind, ()):
            yield f"{kind} of {data}"
        if not set(fixed) <= set(constants):
            yield f"{kind} with a computed parameter"
        elif kind == "TopK" and onnx.numpy_helper.to_array(constants[fixed[0]]) >= 3840:
            yield "a long TopK"


def test_batches_keep_to_tensorrts_operators_and_limits(files, tmp_path):
    assert {"Compress of FLOAT", "Compress of INT32"} < set(tensorrt_objections(files["one"]))
    large = export(cell_detector(), tmp_path / "large.onnx", side=512, batch=1)  # 4,096 anchors.
    for file in (files["batch"], files["plain"], large):
        assert not set(tensorrt_objections(file))
    operators = {node.op_type for node in onnx.load(files["plain"]).graph.node}
    assert not operators & {"Loop", "If", "TopK"}


def test_detector_runs_an_onnx_file_on_the_same_views(files, images, wide, detector):
    loaded = pickle.loads(pickle.dumps(Detector.load(files["one"])))
    assert (loaded.classes, loaded.min_score) == (detector.classes, detector.min_score)
    deep = cv2.resize(images[0], (100, 90)).astype(np.uint16) * 50
    # With noise, as equal scores could come in either order.
    noise = np.random.default_rng(0).integers(8, size=(128, 1280, 3), dtype=np.uint8)
    tiled = np.tile(wide[0][0], (1, 5, 1)) ^ noise
    for image, options in [
        (deep, {"min_score": 0.05, "nms_iou": 0.8, "flip": True}),
        (tiled, {"scale": 1}),
    ]:
        found = loaded(image, **options)
        assert_same(found.corners, found.scores, found.labels, detector(image, **options))


@pytest.mark.parametrize("form", ["batch", "plain"])
def test_detector_fits_its_views_to_a_file_of_one_size(files, form, wide, detector):
    loaded, (batch, expected) = Detector.load(files[form]), wide
    *results, absent = loaded.attempts([*batch, "absent.png"], scale=1)
    for found, wanted in zip(results, expected, strict=True):
        assert_same(found.corners, found.scores, found.labels, wanted)
    assert "absent.png" in str(absent)
    tall = loaded(np.concatenate(batch), scale=1)
    sure = expected[2].filter(min_score=0.5).boxes + np.array([0, 256, 0, 0, 0])
    assert np.median(geometry.pairwise_iou(sure, tall.boxes).max(axis=1)) > 0.8


WITHOUT_JAX = """
import os, sys
from rotdet.cli.main import main

os.environ.pop("ORT_DISABLE_TELEMETRY", None)
model, scenes, out = sys.argv[1:]
assert main(["predict", "--model", model, f"{scenes}/test/images/test0000.png", "--out", out]) == 0
assert not {"jax", "flax", "onnx"} & set(sys.modules) and os.environ["ORT_DISABLE_TELEMETRY"]
assert main(["evaluate", "--model", model, "--data", scenes, "--json"]) == 0
assert not {"jax", "flax"} & set(sys.modules)
"""


def test_commands_run_an_onnx_file_without_jax(files, trained, cli, tmp_path):
    done = python("-c", WITHOUT_JAX, files["one"].path, trained / "scenes", tmp_path)
    assert done.returncode == 0, done.stderr
    ours = json.loads(
        cli("evaluate", "--model", trained, "--data", trained / "scenes", "--json")[1]
    )
    theirs = json.loads(done.stdout[done.stdout.index("{") :])
    assert theirs["scores"] == pytest.approx(ours["scores"], abs=1e-3)


def test_an_onnx_file_that_is_not_whole_or_not_ours_is_refused(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def refusal(content):
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(InputError, match=r"model\.onnx") as raised:
            Detector.load("model.onnx")
        return str(raised.value)

    content = files["one"].path.read_bytes()
    assert all("damaged" in refusal(each) for each in (b"", b"text", content[:9999]))
    outside, custom, earlier, broken = (onnx.load(files["one"]) for _ in range(4))
    onnx.save(outside, "other.onnx", save_as_external_data=True, location="weights")
    assert "other files" in refusal((tmp_path / "other.onnx").read_bytes())
    custom.graph.node[0].domain = "com.microsoft"
    assert "custom operators" in refusal(custom.SerializeToString())
    del earlier.metadata_props[1]
    assert "earlier rotdet" in refusal(earlier.SerializeToString())
    del broken.graph.node[:9]
    assert "damaged" in refusal(broken.SerializeToString())


def test_stablehlo_finds_what_the_detector_does(trained, images, detector, cli, tmp_path):
    out = tmp_path / "model"
    assert cli("export", "--model", trained, "--format", "stablehlo", "--out", out)[0] == 0
    found = jax.device_get(jax.export.deserialize(bytearray(out.read_bytes())).call(images[0]))
    parts = (found[name][found["kept"]] for name in ("corners", "scores", "labels"))
    assert_same(*parts, detector(images[0]))
    assert json.loads(found["about"].tobytes())["classes"] == list(detector.classes)


def with_random_weights(config, *settings):
    small = ["model.backbone=tiny", "model.width=8", "model.max_level=3", "model.weights=none"]
    built = build_detector(load_config(config, [*small, "model.tower_depth=1", *settings]), "abc")
    rng = np.random.default_rng(0)
    variables = {
        name: np.float32(rng.normal(size=x.shape) * 0.7 / np.sqrt(np.prod(x.shape[:-1])))
        if x.ndim > 1
        else np.float32(
            rng.uniform(0.5, 1, x.shape) if name.endswith(("var", "scale")) else np.zeros(x.shape)
        )
        for name, x in abstract_variables(built.network).items()
    }
    return Detector(built.run, variables, 0.9)


@pytest.mark.parametrize(
    ("model", "batch"),
    [
        (["default", "model.backbone=mobilenetv4", "model.max_level=6"], None),
        (["default", "model.backbone=convnext_short", "model.stages=2"], "any"),
        (["r3det", "loss.name=dcl", "model.backbone=resnet50d", "model.stages=2"], "any"),
        (["rsdet2"], None),
    ],
)
def test_the_other_detectors_pass_their_check(model, batch, tmp_path):
    file = export(with_random_weights(*model), tmp_path / "model.onnx", side=(96, 64), batch=batch)
    assert batch is None or not set(tensorrt_objections(file))
    if model[0] == "default" and batch is None:  # Its second look must not fix the size.
        about = onnxruntime.InferenceSession(file.path).get_modelmeta().custom_metadata_map
        assert json.loads(about["rotdet"])["any_size"]
    matched, _, compared, *_ = file.check.split()
    assert int(matched) == int(compared) > 5


@pytest.mark.parametrize("form", [{}, {"batch": 3}, {"nms": False}])
def test_a_file_that_differs_from_its_model_is_not_written(form, tmp_path, monkeypatch):
    blind = cell_detector()
    blind.variables = {"grey": np.float32(500)}  # So it finds nothing at its own cut-off.
    monkeypatch.setitem(onnx_rules.RULES, "logistic", lambda op, step: op("Tanh", step.x))
    with pytest.raises(InputError, match=r"Nothing was written: as onnx, only 0 of"):
        export(blind, tmp_path / "model.onnx", **form)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("proposals", [None, 128])
def test_no_cap_cuts_a_crowd_in_the_usual_file(proposals, tmp_path):
    file = export(cell_detector(proposals=proposals), tmp_path / "model.onnx", min_score=0.001)
    session = onnxruntime.InferenceSession(file.path)
    few, many = (session.run(["scores"], {"image": painted(count)})[0] for count in (3, 625))
    assert (np.sum(few > 0.5), np.sum(many > 0.5)) == (3, 625)
    assert len(few) == (proposals or 512)  # Doubtful candidates make no crowd.


def test_mistakes_are_named_and_nothing_is_written(trained, files, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(onnx_rules.RULES, "conv_general_dilated")
    (tmp_path / "mine.onnx").write_text("mine")
    for flags, reason in [
        ("--out a.onnx", "it uses conv_general_dilated"),
        ("--out mine.onnx", "would be overwritten"),
        ("--out a.bin", "give --format"),
        ("--out a.onnx --format stablehlo", "End it in .stablehlo"),
        ("--out a.onnx --side 64 8", "from 32 to 8192"),
        ("--out a.onnx --batch 0", "from 1 to 4096, or `any`"),
        ("--out a.safetensors --no-nms", "takes any input"),
        (f"--out a.onnx --model {files['one'].path}", "cannot be exported again"),
    ]:
        status, _, said = cli("export", "--model", trained, *flags.split(maxsplit=4))
        assert status == 2 and reason in said
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["mine"]


def test_a_model_file_predicts_alone(trained, images, detector, cli, tmp_path):
    assert cli("export", "--model", trained, "--out", tmp_path / "out/model.safetensors")[0] == 0
    alone = Detector.load(shutil.copy(tmp_path / "out/model.safetensors", tmp_path))
    found = alone(images[0])
    assert_same(found.corners, found.scores, found.labels, detector(images[0]))


@pytest.mark.parametrize("version", [1, 2])
def test_a_workdir_of_an_earlier_format_yields_a_model_file(version, tmp_path):
    zipfile.ZipFile(ROOT / f"tests/stored/format{version}.zip").extractall(tmp_path / "old")
    run, weights = open_model(tmp_path / "old")
    file = export(tmp_path / "old", tmp_path / "model.safetensors")
    shutil.rmtree(tmp_path / "old")
    same_run, same_weights = open_model(file)
    assert same_run.as_json() == run.for_sharing().as_json()
    np.testing.assert_equal(vars(same_weights), vars(weights))
