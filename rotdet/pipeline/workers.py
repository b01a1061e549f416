"""Processes that fill batches in shared memory, as threads would all wait for Python's one lock.

Grain's own workers are started by `multiprocessing`, which runs the user's script again in each
of them, and they import JAX. These run this module, and talk through their standard streams. The
parent sends a dataset, and then asks for its elements by number. Its death closes the stream,
which ends them.
"""

import collections
import contextlib
import itertools
import logging
import math
import mmap
import os
import pickle
import signal
import struct
import subprocess
import sys
import tempfile
import uuid
import weakref
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

Arrays = dict[str, np.ndarray]

_REQUEST = struct.Struct("qq")  # The number of an element, and the slot that its batch is in.
_DONE = b"."
_ALIGNMENT = 64  # With this, JAX on a CPU uses an array where it lies.
_MOST_LENT = 5  # Slots that the caller may hold at once. Further batches are copied out.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


class _Layout(NamedTuple):
    """Where the arrays of a batch lie in each slot of the shared memory."""

    arrays: list[tuple[str, tuple[int, ...], np.dtype, int]]  # Name, shape, type and offset.
    slot_bytes: int

    @classmethod
    def of(cls, batch: Arrays) -> "_Layout":
        arrays, offset = [], 0
        for name, values in batch.items():
            arrays.append((name, values.shape, values.dtype, offset))
            offset += math.ceil(values.nbytes / _ALIGNMENT) * _ALIGNMENT
        return cls(arrays, offset)

    def slot(self, memory: mmap.mmap, number: int) -> np.ndarray:
        return np.frombuffer(memory, np.uint8, self.slot_bytes, number * self.slot_bytes)

    def batch(self, slot: np.ndarray) -> Arrays:
        return {name: np.ndarray(shape, kind, slot, at) for name, shape, kind, at in self.arrays}


def _mapped(handle: Any, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=handle)
    return mmap.mmap(handle, size)


@contextlib.contextmanager
def _shared_memory(size: int) -> Iterator[int | str]:
    """A handle for `_mapped`. The memory has no file to leave behind, and is not in /dev/shm,
    which a container limits to 64 MB."""
    if sys.platform == "win32":
        yield f"rotdet-{uuid.uuid4().hex}"
        return
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("rotdet"), "r+b") if in_memory else tempfile.TemporaryFile() as file:
        file.truncate(size)
        yield file.fileno()


class _Worker:
    def __init__(self, handle: int | str) -> None:
        # In a group of its own, it does not get the Ctrl-C after which the parent still saves.
        apart: dict[str, Any] = {"pass_fds": [handle], "start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            **apart,
        )

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # It has died, which `wait` reports.
            self._process.stdin.write(message)
            self._process.stdin.flush()

    def wait(self) -> None:
        """For the oldest request that it has not yet answered."""
        if self._process.stdout.read(1) != _DONE:
            raise ChildProcessError(
                f"A process that makes batches ended with status {self._process.wait()}. "
                "If memory ran out, set data.workers lower. The same command resumes the run."
            )

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:  # Closes its streams, and waits.
            pass


def batches_from_workers(pieces: Sequence[Arrays], per_batch: int, count: int) -> Generator[Arrays]:
    """The endless `pieces`, joined `per_batch` at a time, made by `count` processes.

    A batch is a view of shared memory, which is used again only when nothing refers to it. The
    first is made here, so that the caller can compile while the workers start.
    """
    head = [pieces[index] for index in range(per_batch)]
    first = {name: np.concatenate([piece[name] for piece in head]) for name in head[0]}
    layout, ahead = _Layout.of(first), 1 + math.ceil(2 * count / per_batch)
    free = list(range(ahead + _MOST_LENT + 1))
    size = len(free) * layout.slot_bytes
    with contextlib.ExitStack() as stack:
        handle = stack.enter_context(_shared_memory(size))
        memory = _mapped(handle, size)
        workers = [stack.enter_context(contextlib.closing(_Worker(handle))) for _ in range(count)]
        # Pickled twice, so that a worker takes it from the pipe before its slow imports.
        job = pickle.dumps(cloudpickle.dumps((pieces, per_batch, tuple(layout), handle, size)))
        for worker in workers:
            worker.send(job)
        indices = itertools.count(per_batch)

        def order_batch() -> tuple[int, list[int]]:
            slot, own = free.pop(), list(itertools.islice(indices, per_batch))
            for index in own:
                workers[index % count].send(_REQUEST.pack(index, slot))
            return slot, own

        ordered = collections.deque(order_batch() for _ in range(ahead))
        yield first
        while True:
            slot, own = ordered.popleft()
            for index in own:
                workers[index % count].wait()
            ordered.append(order_batch())
            content = layout.slot(memory, slot)
            weakref.finalize(content, free.append, slot)
            if not free:
                content = content.copy()
            yield layout.batch(content)
            del content


def _serve() -> None:
    # Slurm and Kubernetes signal every process of a job, and the parent needs these until it saves.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests, answers = sys.stdin.buffer, os.dup(1)
    os.dup2(2, 1)  # So that nothing a library prints is taken for an answer.
    job = pickle.load(requests)
    # Grain imports JAX if it can, which takes seconds and is of no use here.
    logging.disable(logging.WARNING)  # Some versions remark on its absence.
    sys.modules["jax"] = None  # type: ignore[assignment]
    import grain  # noqa: F401

    del sys.modules["jax"]
    pieces, per_batch, fields, handle, size = pickle.loads(job)
    layout, memory = _Layout(*fields), _mapped(handle, size)
    while request := requests.read(_REQUEST.size):
        index, slot = _REQUEST.unpack(request)
        batch = layout.batch(layout.slot(memory, slot))
        for name, values in pieces[index].items():
            start = index % per_batch * len(values)
            batch[name][start : start + len(values)] = values
        try:
            os.write(answers, _DONE)
        except OSError:  # The parent has gone.
            return


if __name__ == "__main__":
    _serve()
