"""Kills, damage and full disks cost steps, and nothing else."""

import errno
import os
import shutil
import signal
import time

import fsspec
import numpy as np
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import rotdet
from rotdet import InputError, read_dataset, workdir
from rotdet.pipeline import builder
from rotdet.workdir import Workdir
from rotdet.workdir.metrics import MetricsLog
from tests.support import SMALLEST, finish, launch, metrics, wait_for_step

pytestmark = pytest.mark.usefixtures("unoptimised")

KILLS = int(os.environ.get("ROTDET_TEST_KILLS", 2))
SHORT = [*SMALLEST, "train.steps=6", "train.checkpoint_every=2"]


def train(scenes, folder, *settings):
    config = rotdet.load_config("demo", [f"data.path={scenes}", *SHORT, *settings])
    return rotdet.train(config, folder)


def weights(folder):
    return dict(workdir.open_model(folder)[1].variables)


def test_a_run_that_is_killed_and_stopped_ends_bit_identical(scenes, tmp_path):
    settings = [f"train.steps={8 * KILLS + 20}", "train.log_every=1"]
    train(scenes, tmp_path / "alone", *settings, "train.checkpoint_every=1000")
    folder, rng = tmp_path / "killed", np.random.default_rng(0)
    settings.append("train.checkpoint_every=2")  # Most of the time then goes into saves.
    for number, sent in enumerate([signal.SIGKILL] * KILLS + [signal.SIGINT], 1):
        process = launch(scenes, folder, *settings, f"data.workers={number % 2}")
        wait_for_step(process, folder, max([8 * number, *(r["step"] + 1 for r in metrics(folder))]))
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(sent)
        said = finish(process, -9 if sent == signal.SIGKILL else 130)
    assert f"Saved at step {metrics(folder)[-1]['step']}." in said
    train(scenes, folder, *settings)
    np.testing.assert_equal(weights(folder), weights(tmp_path / "alone"))
    losses = [[row.get("loss") for row in metrics(f)] for f in (folder, tmp_path / "alone")]
    assert losses[0] == losses[1] and not list(folder.glob(".*.safetensors"))


def flip_a_byte(step):
    largest = max(step.glob("state/**/d/*"), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)


def shorten_all(step):
    for path in filter(os.path.isfile, step.rglob("*")):
        os.truncate(path, path.stat().st_size // 2)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(scenes, tmp_path, capsys):
    train(scenes, folder := tmp_path / "run")
    expected = weights(folder)
    for damage in (flip_a_byte, shorten_all, lambda step: shutil.rmtree(step / "state")):
        damage(folder / "checkpoints/6")
        capsys.readouterr()
        train(scenes, folder)
        said = capsys.readouterr().err
        assert "checkpoint of step 6 is damaged" in said and "Resuming from step 4" in said
        np.testing.assert_equal(weights(folder), expected)
    shorten_all(folder / "checkpoints/6")
    shorten_all(folder / "checkpoints/4")
    with pytest.raises(InputError, match="none of its checkpoints can be read"):
        train(scenes, folder)
    np.testing.assert_equal(weights(folder), expected)


def test_a_full_disk_leaves_the_last_checkpoint(scenes, tmp_path, monkeypatch):
    def write_weights(self, run, content, best, real=Workdir.write_weights):
        if content.step == 4:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(self, run, content, best)

    with monkeypatch.context() as patch:
        patch.setattr(Workdir, "write_weights", write_weights)
        with pytest.raises(InputError, match=r"No space left.*checkpoint of step 4 is intact"):
            train(scenes, tmp_path / "run")
    train(scenes, tmp_path / "run")
    assert workdir.open_model(tmp_path / "run")[1].step == 6


def test_a_second_run_on_one_workdir_is_refused(scenes, tmp_path):
    with Workdir(tmp_path / "run").claimed(), pytest.raises(InputError, match="using it"):
        train(scenes, tmp_path / "run")


def test_the_best_checkpoint_is_kept_beside_the_latest(scenes, tmp_path, monkeypatch):
    from rotdet.training.validation import Validation

    scores, real = iter([0.3, 0.2, 0.1]), Validation.__call__
    monkeypatch.setattr(
        Validation, "__call__", lambda *a: real(*a)._replace(scores={"AP50:95": next(scores)})
    )
    settings = ["train.validations=3", "train.checkpoint_every=1", "train.profile=3,4"]
    train(scenes, folder := tmp_path / "run", *settings)
    assert sorted(os.listdir(folder / "checkpoints")) == [".keep", "2", "5", "6"]
    assert workdir.open_model(folder / "best.safetensors")[1].step == 2
    assert workdir.open_model(folder)[1].step == 6
    events = next(folder.glob("tensorboard/events.*")).read_bytes()
    assert b"train/box_loss" in events and b"validation/AP50-95" in events and b"\x89PNG" in events
    assert list(folder.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """gs://bucket, served from a folder."""

    class Folder(DirFileSystem):
        def _join(self, path):
            return super()._join(path.removeprefix("gs://") if isinstance(path, str) else path)

    from etils.epath import backend

    (tmp_path / "gs").mkdir()
    served = Folder(tmp_path / "gs", fsspec.filesystem("file"))
    monkeypatch.setattr(
        backend.fsspec_backend, "fs", lambda path: served if "://" in str(path) else served.fs
    )
    return "gs://bucket"


def test_models_logs_and_prepared_data_go_to_a_bucket(bucket, trained, scenes, tmp_path):
    files, (run, saved) = Workdir(f"{bucket}/run"), workdir.open_model(trained)
    with files.claimed() as check_first:
        files.write_run(run)
        files.write_weights(run, saved)
        log = MetricsLog(files, 0)
        log.add({"step": 1, "loss": 2.0})
        log.upload()
        with files.claimed(), pytest.raises(InputError, match="taken it over"):
            check_first()
    assert metrics(tmp_path / "gs/bucket/run") == [{"step": 1, "loss": 2.0}]
    assert len(rotdet.Detector.load(f"{bucket}/run")(scenes / "test/images/test0000.png"))

    samples, where = read_dataset(scenes).split("train"), (builder.Storage(), scenes)
    first = builder.prepare(samples, *where, tmp_path / "one", "key", files.path.parent)
    shutil.rmtree(scenes)  # A second machine can only have fetched them.
    second = builder.prepare(samples, *where, tmp_path / "two", "key", files.path.parent)
    np.testing.assert_equal(second[3], first[3])
