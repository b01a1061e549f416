"""Batches from worker processes."""

import contextlib
import itertools
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from rotdet import read_dataset
from rotdet.pipeline import builder
from rotdet.pipeline.augment import Augmentation
from rotdet.pipeline.batches import training_batches
from tests.support import ROOT


def running_workers():
    return [p for p in psutil.Process().children() if "rotdet.pipeline.workers" in p.cmdline()]


def test_workers_make_the_batches_that_threads_make_until_one_dies(scenes, tmp_path):
    source = builder.prepare(read_dataset(scenes).samples, builder.Storage(), scenes, tmp_path)
    augmentation = Augmentation("both", 0.8, zoom=(0.7, 1.4), brightness=0.2)
    settings = {"crop_size": 48, "augmentation": augmentation, "capacity": 32, "seed": 1}
    settings |= {"batch_size": 12, "first_step": 7, "host": 1, "hosts": 2}
    expected = training_batches(source, **settings)
    with contextlib.closing(training_batches(source, **settings, workers=2)) as batches:
        for _ in range(20):  # More than there are slots, so that each is used again.
            batch = next(batches)
            np.testing.assert_equal(batch, next(expected))
        assert not batch["image"].base.flags.owndata  # It was not copied.
        for worker in (workers := running_workers()):
            worker.send_signal(signal.SIGTERM)  # As Slurm does to every process.
            assert not [m for m in worker.memory_maps() if "jaxlib" in Path(m.path).parts]
        # Batches that are kept, even through a view, are never written over.
        kept = [batch["image"][1:] for batch in itertools.islice(batches, 20)]
        np.testing.assert_equal(kept, [b["image"][1:] for b in itertools.islice(expected, 20)])
        workers[0].kill()
        with pytest.raises(ChildProcessError, match="ended with status -9"):
            list(itertools.islice(batches, 20))
    assert len(workers) == 2 and not running_workers()


UNGUARDED_SCRIPT = """
import numpy as np
from rotdet.pipeline.workers import batches_from_workers

batches = batches_from_workers([{"x": np.array([n])} for n in range(99)], 2, 1)
print([next(batches)["x"].tolist() for _ in range(2)], flush=True)
input()
"""


def test_workers_need_no_main_guard_and_end_when_their_parent_is_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(f"import sys; sys.path[:0] = [{str(ROOT)!r}]")
    script.write_text(script.read_text() + UNGUARDED_SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, script], text=True, **pipes) as parent:
        assert parent.stdout.readline() == "[[0, 1], [2, 3]]\n"
        assert len(psutil.Process(parent.pid).children()) == 1
        parent.kill()
        # The worker shares the parent's standard error, which closes only when both have ended.
        assert parent.communicate(timeout=60) == ("", "")
