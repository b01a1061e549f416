"""Workdirs of every released format must keep opening. Never regenerate one of these files."""

import json
import zipfile

import numpy as np
import pytest

import rotdet
from rotdet.data.synthetic import write_scenes
from rotdet.workdir import open_model
from rotdet.workdir.run import FORMAT_VERSION
from tests.support import ROOT

# The settings of each stored run, which was stopped at step 296. Its deep layers are zero, to pack.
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

    scores = rotdet.train(rotdet.load_config("default", [f"data.path={scenes}", *SETTINGS]), folder)
    assert "Resuming from step 296" in capsys.readouterr().err
    assert open_model(folder)[1].step == 300 and scores["AP50"] > 0.8
