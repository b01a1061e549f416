"""Several processes as one run, by `jax.distributed`. With one, all these are plain calls."""

import contextlib
import importlib.util
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from rotdet import console
from rotdet.errors import InputError

_SHUTDOWN_SECONDS = 60
_LOST_HOST_STATUS = 3
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")

T = TypeVar("T")


def _connect(coordinator: str | None, count: int | None, index: int | None, timeout: int) -> None:
    launched = any(int(os.environ.get(name) or 1) > 1 for name in _TASK_COUNTS)
    limits: dict[str, Any] = {
        "heartbeat_timeout_seconds": timeout,
        "shutdown_timeout_seconds": _SHUTDOWN_SECONDS,
    }
    # JAX's own handler would swallow a SIGTERM that comes before the first step.
    jax.config.update("jax_enable_preemption_service", False)
    given = (coordinator, count, index) != (None, None, None)
    if given or launched:
        # GPU hosts would wait for each other to share out the tuning of programs that one runs.
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"--xla_gpu_shard_autotuning=false {flags}"
    if given:
        address, _, port = (coordinator or "").rpartition(":")
        if not (address and port.isdigit()) or index not in range(count or 0):
            raise InputError(
                "Give all of --coordinator HOST:PORT, --hosts N, and --host-index from 0 to N - 1."
            )
        if address in ("localhost", "127.0.0.1"):
            limits["coordinator_bind_address"] = coordinator  # Not open to other machines.
        jax.distributed.initialize(coordinator, count, index, None, "deactivate", **limits)
    elif launched:
        jax.distributed.initialize(**limits)
    elif importlib.util.find_spec("libtpu"):
        with contextlib.suppress(ValueError):  # JAX found no pod, as in Colab.
            jax.distributed.initialize(**limits)


@contextlib.contextmanager
def joined(
    coordinator: str | None, count: int | None, index: int | None, timeout: int
) -> Iterator[None]:
    """Makes this process one host of a cluster, if it is given one or was started in one."""
    _connect(coordinator, count, index, timeout)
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


def from_leader(work: Callable[[], T]) -> T:
    """Does `work` on the first host, and gives all hosts its result or its user's error."""
    if jax.process_count() == 1:
        return work()
    message = _attempt(work) if is_leader() else b""
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(message))))
    return _outcome(multihost_utils.broadcast_one_to_all(_padded(message, size)))


def from_each(work: Callable[[], T]) -> list[T]:
    """Does `work` on every host, and gives all hosts every result or the first user's error."""
    if jax.process_count() == 1:
        return [work()]
    message = _attempt(work)
    size = int(multihost_utils.process_allgather(np.uint32(len(message))).max())
    return [_outcome(row) for row in multihost_utils.process_allgather(_padded(message, size))]
