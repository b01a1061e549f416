"""Workdirs of every released format must keep opening. Never regenerate one of these files."""

import contextlib
import dataclasses
import json
import zipfile

import jax
import numpy as np
import pytest

import rotdet
from rotdet import InputError, losses
from rotdet.data.synthetic import write_scenes
from rotdet.settings.building import abstract_variables
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in
from rotdet.training.resuming import accept_changed_data, saved_run
from rotdet.workdir import Workdir, open_model
from rotdet.workdir.run import FORMAT_VERSION
from tests.support import ROOT

# The settings of each stored run, which was stopped at step 296. Before format 3, its deep layers
# are zero, to pack; since then it has none.
SETTINGS = [
    *("model.backbone=tiny", "model.width=16", "model.max_level=3", "model.anchor_size=4"),
    *("model.anchor_scales=1", "data.crop_size=64", "train.steps=300", "train.validations=1"),
]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_workdir_predicts_as_it_did_and_resumes(version, tmp_path, capsys):
    zipfile.ZipFile(ROOT / f"tests/stored/format{version}.zip").extractall(folder := tmp_path / "a")
    scenes = write_scenes(tmp_path / "scenes", {"train": 20, "val": 2})
    expected = json.loads((folder / "expected.json").read_text())
    found = rotdet.Detector.load(folder)(scenes / "val/images/val0000.png")
    assert found.labels.tolist() == expected["labels"]
    np.testing.assert_allclose(found.corners, expected["corners"], atol=0.05)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3)

    settings = [f"data.path={scenes}", *SETTINGS, *(["model.stages=2"] if version >= 3 else [])]
    scores = rotdet.train(rotdet.load_config("default", settings), folder)
    assert "Resuming from step 296" in capsys.readouterr().err
    assert open_model(folder)[1].step == 300 and scores["AP50"] > 0.8


@pytest.mark.parametrize(
    ("version", "images", "resumes"), [(4, 0, True), (4, 1, False), (5, 0, False)]
)
def test_labels_that_now_start_at_another_corner_do_not_strand_a_moved_run(
    version, images, resumes, tmp_path
):
    zipfile.ZipFile(ROOT / f"tests/stored/format{version}.zip").extractall(tmp_path)
    saved = (workdir := Workdir(tmp_path)).read_run()
    moved = dataclasses.replace(
        saved,
        settings=saved.settings.changed({"data.path": "elsewhere"}),
        trained_images=saved.trained_images + ["another"] * images,
    )
    with contextlib.nullcontext() if resumes else pytest.raises(InputError, match="other labels"):
        accept_changed_data(moved, workdir, finished=False)


# The stored run has a digest of this very text.
# fmt: off
def mine(p,t): return losses.gwd(p,t)
# fmt: on


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        ("default", "default"),
        ("own", "default"),
        ("retinanet", "retinanet loss.name=smooth_l1"),
        ("r3det", "r3det model.first_loss=smooth_l1"),
        ("rsdet", "rsdet"),
        ("rsdet2", "rsdet2"),
    ],
)
def test_each_detector_of_format_2_keeps_its_network_and_its_command(folder, command, tmp_path):
    zipfile.ZipFile(ROOT / "tests/stored/detectors2.zip").extractall(tmp_path)
    (tmp_path / folder / "checkpoints/40").mkdir(parents=True)
    name, *settings = command.split()
    settings += ["model.backbone=tiny", "model.stages=2", "model.width=16", "model.max_level=3"]
    settings += ["model.tower_depth=1", "data.crop_size=64", "train.steps=80"]
    config, workdir = rotdet.load_config(name, settings), Workdir(tmp_path / folder)
    config.loss.function = mine if folder == "own" else None
    run = saved_run(workdir, asked_in(config), Hardware())
    shapes = {key: list(value.shape) for key, value in abstract_variables(run.network()).items()}
    assert shapes == json.loads((tmp_path / folder / "shapes.json").read_text())
    # Then, the extra terms were added only to the built-in Gaussian losses.
    assert run.settings.loss.options.get("iou_weight", 0) == (folder == "default")
    config.train.steps = 81
    with pytest.raises(InputError, match=r"\(train\.steps was 80, now 81\)"):
        saved_run(workdir, asked_in(config), Hardware())


def test_a_published_r3det_of_format_3_predicts_as_it_did_and_keeps_its_recipe(tmp_path):
    zipfile.ZipFile(ROOT / "tests/stored/r3det3.zip").extractall(tmp_path)
    (tmp_path / "checkpoints/40").mkdir(parents=True)
    small = "backbone=tiny stages=2 width=4 max_level=3 tower_depth=1 anchor_scales=1"

    def resumed(loss, *more):
        settings = [f"model.{setting}" for setting in (*small.split(), *more)]
        config = rotdet.load_config(f"kld/hrsc2016/r3det-{loss}", settings)
        return saved_run(Workdir(tmp_path), asked_in(config), Hardware())

    run, variables = resumed("kld"), dict(np.load(tmp_path / "arrays.npz"))
    image, *expected = (variables.pop(name) for name in ("image", "boxes", "logits"))

    def predict(variables):
        head = rotdet.Detector(run, variables).head_outputs(variables, image)[-1]
        return head.boxes(), head.logits

    for now, then in zip(jax.jit(predict)(variables), expected, strict=True):
        np.testing.assert_allclose(now, then, rtol=1e-4, atol=1e-4)
    assert (run.settings.loss.weight, run.settings.train.normalise) == (5, "batch")
    for other in (["gwd"], ["kld", "refinements=2"]):
        with pytest.raises(InputError, match="holds a different run"):
            resumed(*other)


def test_weights_of_format_2_must_fit_the_record_beside_them(tmp_path):
    zipfile.ZipFile(ROOT / "tests/stored/format2.zip").extractall(tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"classes": ["boat", "court"]}))
    with pytest.raises(
        InputError, match=r"is not the model that the run\.json beside it describes"
    ):
        open_model(tmp_path)
