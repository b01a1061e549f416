"""The checkpoints, and mmrotate's answers for them, come from benchmarks/mmrotate_parity.py."""

import io
import os
import pickle
import zipfile

import jax
import numpy as np
import pytest

import rotdet
from rotdet import InputError, geometry
from rotdet.data.objects import Objects
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.rtmdet import SoftLabelOutput
from rotdet.importing.checkpoint import read_checkpoint
from rotdet.importing.config_text import parse_config, read_config
from rotdet.importing.converting import convert_checkpoint
from rotdet.inference.export_forms import Form, as_onnx
from rotdet.pipeline.padding import stack_examples
from rotdet.training.fine_tuning import transferred
from rotdet.workdir import open_model
from tests.support import ROOT, write_tree

pytestmark = pytest.mark.usefixtures("unoptimised")
RETINANET, R3DET, RTMDET = "0.3-retinanet", "1.x-r3det", "1.x-rtmdet"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with zipfile.ZipFile(ROOT / "tests/stored/mmrotate.zip") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("mmrotate"))
    return folder


@pytest.fixture(scope="module")
def saved(stored):
    """Each checkpoint's tensors, its `meta`, and its config's text."""
    read = {name: read_checkpoint(stored / f"{name}.pth") for name in (RETINANET, R3DET, RTMDET)}
    return {k: (*parts, parts[1].get("cfg") or parts[1]["config"]) for k, parts in read.items()}


@pytest.fixture(scope="module")
def rtmdet(stored):
    return rotdet.import_model(stored / f"{RTMDET}.pth", stored / "rtmdet.safetensors")


@pytest.mark.parametrize("name", [RETINANET, R3DET, RTMDET])
def test_an_imported_model_finds_what_mmrotate_found(name, stored, tmp_path, cli):
    assert zipfile.is_zipfile(stored / f"{name}.pth") != (name == RETINANET)  # Both containers.
    status, output, _ = cli("import", stored / f"{name}.pth", "--out", tmp_path / "a.safetensors")
    assert status == 0 and "Classes: boat, court, truck." in output
    theirs, detector = (
        np.load(stored / f"{name}.npz"),
        rotdet.Detector.load(tmp_path / "a.safetensors"),
    )
    found = detector(stored / "image.png", min_score=float(theirs["min_score0"]))

    rows = theirs["found0"][np.argsort(-theirs["found0"][:, 5])]
    rows = rows[(np.abs(rows[:, :2] - (64, 25)) < (67, 28)).all(axis=1)]  # rotdet drops the others.
    assert len(rows) >= 8 and found.labels.tolist() == rows[:, 6].tolist()
    np.testing.assert_allclose(found.scores, rows[:, 5], atol=1e-4)
    np.testing.assert_allclose(found.boxes, geometry.to_le90(rows[:, :5]), atol=0.01)


def test_rtmdet_assigns_and_weighs_as_mmrotate_does(stored, rtmdet):
    theirs, network = np.load(stored / f"{RTMDET}.npz"), rtmdet.run.network()
    rows, maps = theirs["objects0"], [np.zeros((1, 64 >> k, 128 >> k)) for k in (3, 4, 5)]
    objects = Objects(geometry.to_corners(rows[:, :5]), labels=rows[:, 5].astype(int))
    batch = stack_examples([objects.arrays() | {"image": np.zeros((64, 128, 3), np.uint8)}], 16)
    strides = network.anchors.strides((3, 4, 5), maps)
    outputs = np.c_[theirs["boxes0"] / strides[:, None], theirs["angles0"]]

    @jax.jit
    def compare(logits, outputs):
        head = network.on_cells(maps, logits, outputs, network.regression)
        head = SoftLabelOutput(**vars(head))
        return head.match(batch), head.loss_sums(batch)

    match, sums = compare(theirs["logits0"][None], outputs[None])
    assert match.tolist() == (theirs["matches"] - 1).tolist() and match.max() > 0
    losses = np.array([sums["class"], sums["box"]]) / max(1, sums["count"])
    np.testing.assert_allclose(losses, theirs["losses"], rtol=1e-4)


def test_fine_tuning_keeps_each_levels_outputs_for_known_classes(rtmdet):
    config = rotdet.load_config("default", [f"train.init={os.fspath(rtmdet)}"])
    detector, trained = rotdet.build_detector(config, ["truck", "pad"]), open_model(rtmdet)[1]
    assert detector.settings.model == rtmdet.run.settings.model
    name = "params/head/classes/output/level2/bias"
    carried = transferred({name: np.zeros(2, np.float32)}, os.fspath(rtmdet), ["truck", "pad"])
    assert carried[name].tolist() == [trained.variables[name][2], 0]


@pytest.mark.parametrize("name", [R3DET, RTMDET])
def test_onnx_has_every_operation_of_an_imported_model(name, saved):
    run, weights = convert_checkpoint(*saved[name][:2])
    assert as_onnx(Form(run, weights.variables, (64, 64), 1, False, 0.3, 0.3))


def test_turned_anchors_are_the_same_rectangles():
    plain = Anchors(4, 3, (1, 2, 0.5)).boxes([3], [(4, 4)])
    for convention in ("oc", "le90", "le135"):
        written = Anchors(4, 3, (1, 2, 0.5), convention=convention).boxes([3], [(4, 4)])
        assert written[:, 4].any() and geometry.iou(plain, written).min() > 0.9999


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_checkpoint_that_tries_to_run_code_runs_none(stored, tmp_path, protocol):
    mark = tmp_path / "ran"
    calls = [Runs(os.mkdir, (str(mark),)), Runs(exec, (f"open({str(mark)!r}, 'w').close()",))]
    payload = pickle.dumps(calls, protocol)
    pickle.loads(pickle.dumps(calls[1]))  # It would work.
    mark.unlink()
    older = (stored / f"{RETINANET}.pth").read_bytes()
    pickle.load(headers := io.BytesIO(older))  # The magic number, then the version.
    start, _, end = headers.tell(), pickle.load(headers), headers.tell()
    (tmp_path / "older.pth").write_bytes(older[:start] + payload + older[end:])
    assert "backbone.conv1.weight" in read_checkpoint(tmp_path / "older.pth")[0]
    with zipfile.ZipFile(tmp_path / "newer.pth", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"state_dict": {"a": calls}}, protocol))
    with pytest.raises(InputError, match="has no state_dict"):
        read_checkpoint(tmp_path / "newer.pth")
    assert not mark.exists()


def with_one_tensor(path, shape, storage_state=b"", stride=0):
    """A checkpoint whose tensor repeats one number. The pickle may then alter its storage."""
    head = b"(S'state_dict'\n(S'a'\nctorch._utils\n_rebuild_tensor_v2\n("
    storage = b"(S'storage'\nctorch\nFloatStorage\nS'0'\ntQ" + storage_state
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "a/data.pkl", head + storage + b"I0\n(I%d\nt(I%d\nttRdd." % (shape, stride)
        )
        archive.writestr("a/data/0", np.float32([1.5, 0]).tobytes())
    return path


def test_a_checkpoint_chooses_neither_pointers_nor_endless_tensors(tmp_path):
    assert read_checkpoint(with_one_tensor(tmp_path / "a", 2))[0]["a"].tolist() == [1.5, 1.5]
    with pytest.raises(InputError, match="not a PyTorch checkpoint"):
        read_checkpoint(with_one_tensor(tmp_path / "a", 2, b"(S'kind'\nS'O'\ndb"))
    with pytest.raises(InputError, match="not a PyTorch checkpoint"):
        read_checkpoint(with_one_tensor(tmp_path / "a", 5, stride=1 << 60))  # It wraps round to 0.
    with pytest.raises(InputError, match="over 4 GiB"):
        read_checkpoint(with_one_tensor(tmp_path / "a", 1 << 31))
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        archive.writestr("a/data/1", "")
        archive.getinfo("a/data/1").file_size = 5 << 30
        archive.writestr("a/data.pkl", b"")
    with pytest.raises(InputError, match="over 4 GiB"):
        read_checkpoint(tmp_path / "a")


def test_a_config_is_read_and_never_run(saved, tmp_path):
    tensors, meta, text = saved[RTMDET]
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(InputError, match="line 1 of the config is code"):
        convert_checkpoint(tensors, meta | {"cfg": f"{call}\n{text}"})
    with pytest.raises(InputError, match="exp_on_reg=a computed value"):
        convert_checkpoint(tensors, meta | {"cfg": text.replace("reg=False", f"reg={call}")})
    assert not (tmp_path / "ran").exists()


def test_a_config_file_inherits_from_its_bases(tmp_path):
    base = "size = 3\nnorm = dict(a=size)\nm = dict(x=dict(y=1, **norm), z={'k': (1, -2)})"
    own = "_base_ = ['../base.py']\nm = dict(x=dict(y=2), z=dict(_delete_=True, j=None))"
    write_tree(tmp_path, {"base.py": base, "more/own.py": own, "loop.py": "_base_ = 'loop.py'"})
    assert read_config(tmp_path / "more/own.py")["m"] == {"x": {"y": 2, "a": 3}, "z": {"j": None}}
    with pytest.raises(InputError, match="_base_"):
        read_config(tmp_path / "loop.py")


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        (RETINANET, "model.type", "OrientedRCNN", "model.type='OrientedRCNN'"),
        (RETINANET, "model.backbone.style", "caffe", "backbone.style='caffe'"),
        (RETINANET, "model.neck.unheard_of", 1, "neck.unheard_of=1"),
        (RETINANET, "model.bbox_head.bbox_coder.target_means", [1] * 5, "target_means"),
        (RETINANET, "model.bbox_head.stacked_convs", 3, "no place for bbox_head.cls_convs.3"),
        (RETINANET, "model.neck.out_channels", 16, "has no .* that fits"),
        (RETINANET, "data.test.pipeline.1.flip", True, r"pipeline\[1\].flip=True"),
        (R3DET, "model.bbox_head_refine.1.bbox_coder.proj_xy", False, r"refine\[1\].proj_xy"),
        (R3DET, "model.test_cfg.nms.class_agnostic", True, "class_agnostic=True"),
        (RTMDET, "model.bbox_head.with_objectness", True, "with_objectness=True"),
        (RTMDET, "model.neck.act_cfg.type", "ReLU", "act_cfg.type='ReLU'"),
        (RTMDET, "test_dataloader.dataset.pipeline.1.type", "Sharpen", "type='Sharpen'"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(saved, name, key, value, message):
    tensors, meta, text = saved[name]
    part = config = parse_config(text)
    *path, last = (int(word) if word.isdigit() else word for word in key.split("."))
    for word in path:
        part = part[word]
    part[last] = value
    with pytest.raises(InputError, match=message):
        convert_checkpoint(tensors, meta, config)


def test_classes_and_a_config_can_be_given_and_dotas_classes_mean_tiles(saved):
    tensors, _, text = saved[RETINANET]
    with pytest.raises(InputError, match="holds no config"):
        convert_checkpoint(tensors, {})
    config = parse_config(text.replace("(128, 128)", "(800, 512)"))
    with pytest.raises(InputError, match="3 classes, and 0 different names were saved"):
        convert_checkpoint(tensors, {}, config)
    sizing = convert_checkpoint(tensors, {}, config, ["a", "b", "c"])[0].sizing
    assert [sizing.scale_for(size) for size in ((1600, 400), (1000, 1024))] == [0.5, 0.512]
    sizing = convert_checkpoint(tensors, {}, config, ["plane", "baseball-diamond", "bridge"])[
        0
    ].sizing
    assert (sizing.scale_for((4000, 3000)), sizing.tile_size) == (1, 800)


@pytest.mark.parametrize("name", [RETINANET, RTMDET])
def test_half_a_download_is_a_users_mistake(name, stored, tmp_path, cli):
    (tmp_path / "half.pth").write_bytes((stored / f"{name}.pth").read_bytes()[:2_000_000])
    status, _, said = cli("import", tmp_path / "half.pth", "--out", tmp_path / "a.safetensors")
    assert status == 2 and "half.pth: is not a PyTorch checkpoint, or is incomplete" in said
