import errno
import subprocess
import sys

import pytest

from rotdet import InputError, locking
from tests.support import ROOT

HOLD = """
import pathlib, sys
from rotdet import locking
with locking.held(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_a_held_folder_is_refused_until_its_holder_is_killed(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], cwd=ROOT, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="another run is using it"), locking.held(tmp_path):
            pass
        holder.kill()
    with locking.held(tmp_path) as check:
        check()


@pytest.mark.parametrize("answer", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_the_newest_takes_over_and_the_older_stops(tmp_path, monkeypatch, answer):
    def flock(*_):
        raise OSError(answer, "This file system has no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    # The first holder has cleaned nothing up, just as if it had been killed.
    with locking.held(tmp_path) as older, locking.held(tmp_path) as newer:
        newer()
        with pytest.raises(InputError, match="taken it over"):
            older()
