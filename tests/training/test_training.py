import json
import shutil
import time

import cv2
import numpy as np
import pytest

import rotdet
from rotdet import InputError, read_dataset
from rotdet.training import loop, planning, schedule
from rotdet.workdir import Workdir, open_model
from tests.support import ROOT, SMALLEST, metrics, python

pytestmark = pytest.mark.usefixtures("unoptimised")

SHORT = [*SMALLEST, "train.steps=6", "train.checkpoint_every=2", "train.log_every=1"]


def train(scenes, workdir, *settings):
    return rotdet.train(
        rotdet.load_config("demo", [f"data.path={scenes}", *SHORT, *settings]), workdir
    )


def interrupt_at(monkeypatch, step):
    def tick(clock, by_time, real=schedule.Clock.tick):
        real(clock, by_time)
        if clock.step == step:
            monkeypatch.undo()
            raise KeyboardInterrupt

    monkeypatch.setattr(schedule.Clock, "tick", tick)


def test_a_run_learns_and_fills_its_workdir(trained):
    assert metrics(trained)[-1]["validation"]["AP50"] > 0.8
    assert json.loads((trained / "config.json").read_text())["model"]["tower_depth"] == 2
    assert (trained / "loss.png").stat().st_size and (trained / "predictions.png").stat().st_size


def test_one_device_and_four_take_the_same_step():
    result = python("-m", "tests.training.four_devices", JAX_NUM_CPU_DEVICES="4")
    assert float(result.stdout or "inf") < 5e-3, result.stderr


def test_a_resumed_run_ends_where_an_unbroken_one_does(scenes, tmp_path, monkeypatch, cli):
    flags = [f"--config.{setting}" for setting in (f"data.path={scenes}", *SHORT)]
    result = python(
        "launch.py", "--config", ROOT / "configs/demo.py", "--workdir", tmp_path / "whole", *flags
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    command = ["train", "--data", scenes, "--workdir", tmp_path / "broken", "--config", "demo"]
    command += [f"--set={setting}" for setting in SHORT]
    interrupt_at(monkeypatch, 4)
    assert cli(*command)[0] == 130
    assert "Resuming from step 2" in cli(*command)[2]
    whole, broken = (open_model(tmp_path / name)[1] for name in ("whole", "broken"))
    np.testing.assert_equal(dict(broken.variables), dict(whole.variables))
    assert [row["step"] for row in metrics(tmp_path / "broken")] == [1, 2, 3, 4, 5, 6, 6]

    before = (tmp_path / "broken/model.safetensors").read_bytes()
    assert "already finished" in cli(*command)[2]
    status, _, message = cli(*command, "--set", "loss.name=gwd")
    assert status == 2 and "holds a different run (loss.name was 'kld', now 'gwd')" in message
    (scenes / "train/labelTxt/train0003.txt").write_text("")
    status, _, message = cli(*command)
    assert status == 2 and "finished run on other labels" in message
    assert (tmp_path / "broken/model.safetensors").read_bytes() == before


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(
    scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "learning_rate", lambda train, done: np.nan if done > 0.3 else 1e-3)
    with pytest.raises(
        InputError, match=r"not finite at step 4\. The checkpoint of step 2 is intact"
    ):
        train(scenes, tmp_path / "run")
    assert open_model(tmp_path / "run")[1].step == 2


OWN_LOSS = """
import jax.numpy as jnp
import rotdet

def constant(prediction, target):
    return 7 + 0 * jnp.sum(prediction - target) + 0 * prediction[4]

def get_config():
    config = rotdet.load_config("demo")
    config.loss.function = constant
    return config
"""


def test_a_loss_in_a_config_file_trains_and_the_model_loads_without_it(scenes, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_LOSS)
    config = rotdet.load_config(
        tmp_path / "mine.py", [f"data.path={scenes}", *SHORT, "loss.weight=2"]
    )
    config.loss.square_weight = 0
    rotdet.train(config, tmp_path / "run")
    assert metrics(tmp_path / "run")[0]["box_loss"] == pytest.approx(14)
    (tmp_path / "mine.py").write_text(OWN_LOSS.replace("7 +", "8.0 +"))
    config.loss.function = rotdet.load_config(tmp_path / "mine.py").loss.function
    with pytest.raises(InputError, match=r"holds a different run \(loss\.function"):
        rotdet.train(config, tmp_path / "run")
    (tmp_path / "mine.py").unlink()
    shutil.rmtree(scenes)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert len(rotdet.Detector.load(moved)(np.zeros((128, 128, 3), np.uint8), min_score=0))


def test_validation_is_held_out_from_train_and_never_the_test_split(scenes):
    dataset = read_dataset(scenes)
    run = rotdet.build_detector(rotdet.load_config("default", [f"data.path={scenes}"])).run
    split = planning.split_data(run, dataset)
    assert len(split.validation) == 1 and run.settings.train.steps >= 1000
    assert sorted(s.name for s in split.train + split.validation) == [
        f"train{i:04}" for i in range(10)
    ]


def test_the_schedule_fits_the_minutes_left_after_starting_up(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = schedule.Clock(steps=None, minutes=1, started=80, reserve=10)
    progress = []
    while clock.done < 1:
        now[0] += 1
        clock.tick(clock.by_time())
        progress.append(clock.done)
    np.testing.assert_allclose(progress, np.arange(1, 31) / 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.step=5"], "Did you mean 'train.steps'"),
        (["--set", "train.steps=many"], "train.steps needs a whole number"),
        (["--set", "model.backbone=resnet19"], "Unknown model.backbone"),
        (["--set", "loss.name=kdl"], "Did you mean 'kld'"),
        (["--set", "loss.f=cube"], "Unknown loss.f"),
        (["--set", "model.weights=nowhere"], "no such weights file"),
        (["--minutes", "0"], "train.minutes is 0"),
        (["--config", "retina"], "Did you mean 'retinanet'"),
    ],
)
def test_a_wrong_setting_is_named(scenes, tmp_path, cli, arguments, message):
    status, _, said = cli(
        "train", "--data", scenes, "--workdir", tmp_path / "run", "--config", "demo", *arguments
    )
    assert status == 2 and message in said


def test_other_peoples_files_are_not_overwritten(scenes, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(InputError, match=r"config\.json: would be overwritten"):
        train(scenes, tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_the_levels_of_16_bit_images_are_saved_with_the_run(scenes, tmp_path):
    for path in (scenes / "train/images").iterdir():
        cv2.imwrite(path, np.linspace(500, 4500, 128 * 128).reshape(128, 128).astype(np.uint16))
    config = rotdet.load_config("demo", [f"data.path={scenes}"])
    Workdir(tmp_path).write_run(rotdet.build_detector(config).run)
    levels = Workdir(tmp_path).read_run().levels
    np.testing.assert_allclose([levels.low, levels.high], [[504] * 3, [4496] * 3], atol=1)
