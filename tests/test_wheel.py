"""A whole way with an installed wheel, outside the checkout, without Linux's packages."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import onnx
from PIL import Image

from rotdet.data.synthetic import make_scene, write_scenes
from tests.support import finish, metrics, python, wait_for_step

# How each line that rotdet says on this way starts. Any other line is a library's noise.
OWN_LINES = "Data: |       |Model: |Run: |Step |Training |Preparing |Detecting |Saved |Resuming "
OWN_LINES += "|Starting from |The model is in |At a cut-off |Note: |rotdet: interrupted"
OWN_LINES += "|Scale for |At IoU |Drew "
SMALL = ["model.backbone=tiny", "model.stages=2", "model.width=16", "model.max_level=4"]
SMALL += ["model.tower_depth=1", "data.crop_size=64"]
# Python runs this as it starts. It hides the packages that Windows lacks; Grain asks `platform`.
LIKE_WINDOWS = """
import platform, sys
sys.modules.update(dict.fromkeys(["array_record", "uvloop"]))
asker = lambda: sys._getframe(2).f_globals["__name__"]
platform.system = lambda real=platform.system: "Windows" if "grain" in asker() else real()
"""


def test_from_a_yolo_export_to_an_exported_model(tmp_path, cli):
    assert python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path).returncode == 0
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    installed = python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    assert installed.returncode == 0, installed.stderr
    (site / "sitecustomize.py").write_text(LIKE_WINDOWS)
    where = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    code = "import rotdet.settings.loading as c; print(c.CONFIGS)"
    assert subprocess.check_output([sys.executable, "-c", code], **where).startswith(str(site))

    def start(command):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([site / "bin/rotdet", *command.split()], **pipes, **where)

    def rotdet(command):
        output, said = (process := start(command)).communicate(timeout=300)
        assert process.returncode == 0, said
        assert not [line for line in said.splitlines() if not re.match(OWN_LINES, line)]
        return output + said

    for name, classes in (("first", ("boat",)), ("more", ("boat", "court"))):
        scenes = write_scenes(tmp_path / f"_{name}", {"train": 40, "val": 4}, classes=classes)
        assert cli("convert", scenes, "--to=yolo", "--out", tmp_path / name)[0] == 0
    assert json.loads(rotdet("inspect first --json"))["format"] == "yolo"

    length = "--set=train.steps=300 --set=train.validations=1"
    train = f"train --data first --workdir a {length} --set={' --set='.join(SMALL)}"
    wait_for_step(stopped := start(train), tmp_path / "a", 20)
    stopped.send_signal(signal.SIGINT)
    assert "Saved at step" in finish(stopped, 130)
    assert "Resuming from step" in rotdet(train)
    assert "New classes: court" in rotdet(
        f"train --data more --workdir b --init a {length} --set={SMALL[-1]}"
    )
    assert metrics(tmp_path / "b")[-1]["validation"]["AP50"] > 0.7

    rotdet("evaluate --data more --model b --draw mistakes --min-score 0.95")
    assert Image.open(tmp_path / "mistakes/misses.jpg").width > 300
    scene, boxes, _ = make_scene(np.random.default_rng(0), 1100, ("boat", "court"))
    Image.fromarray(scene).save(tmp_path / "scene.tif")
    rotdet("predict --model b scene.tif --out found")
    (written,) = json.loads((tmp_path / "found/detections.json").read_text())["images"]
    assert 0.6 < len(written["detections"]) / len(boxes) < 1.4
    rotdet("export --model b --format onnx --out b.onnx")
    about = json.loads(onnx.load(tmp_path / "b.onnx").metadata_props[0].value)
    assert about["classes"] == ["boat", "court"]
