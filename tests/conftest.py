import os
import tempfile
from pathlib import Path

# Before JAX starts: the CPU, and a cache of the tests' own.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.
os.environ.setdefault("ROTDET_CACHE", tempfile.mkdtemp(prefix="rotdet-tests-"))

import filelock
import pytest
from hypothesis import settings

from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    if not support.SHARED.is_dir():
        pytest.skip("needs the reference cases and data in ../shared")
    return support.SHARED


@pytest.fixture(scope="session")
def trained():
    """A workdir trained on generated scenes, which are in its `scenes`. Workers share it."""
    import rotdet
    from rotdet.data.synthetic import write_scenes

    workdir = Path(os.environ["ROTDET_CACHE"]) / "trained"
    with filelock.FileLock(f"{workdir}.lock"):
        if not (workdir / "complete").exists():
            scenes = write_scenes(workdir / "scenes", {"train": 200, "val": 12, "test": 16})
            settings = [f"data.path={scenes}", "train.steps=500", "train.validations=1"]
            rotdet.train(rotdet.load_config("demo", settings), workdir)
            (workdir / "complete").touch()
    return workdir


@pytest.fixture(scope="session")
def detector(trained):
    import rotdet

    return rotdet.Detector.load(trained)


@pytest.fixture
def unoptimised():
    """XLA compiles in half the time, here and in subprocesses, but its programs are slower.

    For a few steps on small images. Tests of rounding keep the optimiser, as does `trained`.
    """
    import jax

    with pytest.MonkeyPatch.context() as patch:  # Its own, since some tests undo theirs.
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def scenes(tmp_path):
    from rotdet.data.synthetic import write_scenes

    return write_scenes(tmp_path / "scenes", {"train": 10, "test": 2})


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, output and messages."""
    from rotdet.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run
