"""Several processes as one run, by `jax.distributed`. With one, all these are plain calls."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from rotdet import console
from rotdet.compilation import tune_alone
from rotdet.errors import InputError
from rotdet.training import clusters

_LOST_HOST_STATUS = 3


@contextlib.contextmanager
def joined(
    coordinator: str | None = None,
    count: int | None = None,
    index: int | None = None,
    timeout: int = 60,
) -> Iterator[None]:
    """Makes this process one host of a cluster, if it is given one or was started in one.

    With a `count` of 1 it trains alone, and looks for no cluster.
    """
    clusters.connect(coordinator, count, index, timeout)
    tune_alone()
    if jax.process_count() == 1:
        yield
        return
    console.say(
        f"Host {jax.process_index()} of {jax.process_count()} has joined. If one is silent for "
        f"{timeout} s, the others end too; start them all again to resume."
    )
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(library in str(error).lower() for library in ("gloo", "nccl", "coordination")):
            raise
        console.say(
            f"rotdet: lost contact with another host ({str(error)[:200]}). "
            "Start the same command on all hosts to resume from the last checkpoint."
        )
        os._exit(_LOST_HOST_STATUS)  # An orderly exit would wait for the lost host.


def is_leader() -> bool:
    """The first host alone logs, and reads and writes the workdir."""
    return jax.process_index() == 0


def _attempt(work: Callable[[], Any]) -> bytes:
    # Pickles pass only between the hosts of one run, which all run the same program.
    try:
        return pickle.dumps(work())
    except (InputError, OSError) as error:
        return pickle.dumps(InputError(f"{error} (on host {jax.process_index()})"))


def _padded(message: bytes, size: int) -> np.ndarray:
    """Up to a round length, so that messages share compilations. Unpickling ignores the rest."""
    unit = min(1 << 20, max(1 << 12, 1 << (size - 1).bit_length()))
    return np.frombuffer(message.ljust(-(-size // unit) * unit, b"\0"), np.uint8)


def _outcome(message: Any) -> Any:
    if isinstance(value := pickle.loads(np.asarray(message, np.uint8).tobytes()), InputError):
        raise value
    return value


def from_leader[T](work: Callable[[], T]) -> T:
    """Does `work` on the first host, and gives all hosts its result or its user's error."""
    if jax.process_count() == 1:
        return work()
    message = _attempt(work) if is_leader() else b""
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(message))))
    return _outcome(multihost_utils.broadcast_one_to_all(_padded(message, size)))


def from_each[T](work: Callable[[], T]) -> list[T]:
    """Does `work` on every host, and gives all hosts every result or the first user's error."""
    if jax.process_count() == 1:
        return [work()]
    message = _attempt(work)
    size = int(multihost_utils.process_allgather(np.uint32(len(message))).max())
    return [_outcome(row) for row in multihost_utils.process_allgather(_padded(message, size))]
