"""Pods, as CPU processes on loopback."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import rotdet
from rotdet.data.synthetic import write_scenes
from rotdet.workdir import open_model
from tests.support import ROOT, SMALLEST, finish, launch, metrics, wait_for_step

pytestmark = pytest.mark.usefixtures("unoptimised")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def pod(data, workdir, *settings):
    flags = [f"--coordinator={free_address()}", "--hosts=2", "--host-timeout=10"]
    return [
        launch(data, workdir, *settings, flags=[*flags, index], JAX_NUM_CPU_DEVICES="2")
        for index in ("--host-index=0", "--host-index=1")
    ]


def alone(data, workdir, *settings):
    rotdet.train(rotdet.load_config("demo", [f"data.path={data}", *SMALLEST, *settings]), workdir)


def test_two_hosts_with_two_devices_train_and_score_as_one_host_does(trained, tmp_path):
    scenes = write_scenes(tmp_path / "scenes", {"train": 20, "val": 5})
    # From a trained model, so that there are scores to compare; by SGD, which keeps rounding small.
    network = ["model.stages=4", "model.max_level=4", "model.width=32", "model.tower_depth=2"]
    settings = [*network, "model.anchor_scales=3", f"train.init={trained}", "train.optimiser=sgd"]
    settings += ["train.steps=6", "train.log_every=1", "train.batch_size=8"]
    leader, other = map(finish, pod(scenes, tmp_path / "two", *settings))
    assert "4 cpu on 2 hosts" in leader and "validation" in leader and "validation" not in other
    alone(scenes, tmp_path / "one", *settings)
    (*one, one_scored), (*two, two_scored) = metrics(tmp_path / "one"), metrics(tmp_path / "two")
    for key in ("class_loss", "box_loss", "gradient_norm"):
        np.testing.assert_allclose([row[key] for row in two], [row[key] for row in one], rtol=2e-3)
    assert len(two) == 6 and one_scored["validation"]["AP50"] > 0.5
    assert two_scored["validation"] == pytest.approx(one_scored["validation"], abs=1e-3)


def test_hosts_stop_together_survive_a_death_and_hand_over_to_one(scenes, tmp_path, capsys):
    workdir, settings = tmp_path / "run", ["train.steps=100", "train.checkpoint_every=10"]
    hosts = pod(scenes, workdir, *settings)
    wait_for_step(hosts[0], workdir, 5)
    hosts[1].send_signal(signal.SIGTERM)
    said, _ = (finish(host, 143) for host in hosts)
    saved = metrics(workdir)[-1]["step"]
    assert f"Saved at step {saved}." in said

    hosts = pod(scenes, workdir, *settings)
    wait_for_step(hosts[0], workdir, saved + 25)
    hosts[1].kill()
    finish(hosts[1], -signal.SIGKILL)
    said = finish(hosts[0], None)
    # A collective may fail, which rotdet reports, or wait until JAX misses the heartbeat.
    assert hosts[0].returncode and ("lost contact" in said or "another task died" in said)
    assert f"Resuming from step {saved}." in said

    alone(scenes, workdir, *settings)
    assert "Resuming from step" in capsys.readouterr().err
    assert open_model(workdir)[1].step == 100


# XLA does not show the real flag, so one that it does show takes its place.
USERS_SCRIPT = """
import sys, jax, rotdet, rotdet.compilation
from jax._src import compiler

address, index, data, workdir = sys.argv[1:]
assert rotdet.compilation._TUNE_ALONE == "--xla_gpu_shard_autotuning=false"
rotdet.compilation._TUNE_ALONE = "--xla_cpu_enable_fast_math=true"
jax.distributed.initialize(
    address, 2, int(index), None, "deactivate", coordinator_bind_address=address
)
try:
    rotdet.train(rotdet.load_config("demo", [f"data.path={data}", f"seed={index}"]), workdir)
except rotdet.InputError as error:
    print(error, file=sys.stderr)
options = compiler.get_compile_options(1, 1).executable_build_options
assert options.debug_options.xla_cpu_enable_fast_math
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(jax.numpy.cosh)(1.0)
"""


def test_hosts_that_the_user_joined_compare_settings_get_the_flag_and_cache(scenes, tmp_path):
    address = free_address()
    hosts = {
        index: subprocess.Popen(
            [sys.executable, "-c", USERS_SCRIPT, address, index, scenes, tmp_path / "run"],
            cwd=ROOT,
            env=os.environ | {"ROTDET_CACHE": str(tmp_path / index)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in "01"
    }
    for index, host in hosts.items():
        assert "Host 1 has other settings than host 0" in finish(host)
        assert list(tmp_path.glob(f"{index}/compiled/**/jit_cosh*-cache"))
