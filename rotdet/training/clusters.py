"""Finds the cluster that a process was started in, and connects to it."""

import importlib.util
import math
import os
import re
import urllib.request
from typing import Any

import jax

from rotdet.errors import InputError
from rotdet.training.accelerators import has_tpu

_SHUTDOWN_SECONDS = 60
_METADATA_SERVER = "169.254.169.254"  # Google Cloud's, by number, as looking up a name can stall.
_METADATA_SECONDS = 2
_GIVE_FLAGS = "Give all of --coordinator HOST:PORT, --hosts N, and --host-index from 0 to N - 1."


def _number(variable: str) -> int:
    return int(os.environ.get(variable) or 1)


def _metadata(key: str) -> str:
    """What Google Cloud says of this machine, or nothing if it does not answer at once."""
    server = os.environ.get("GCE_METADATA_IP", _METADATA_SERVER)  # JAX reads the same variable.
    address = f"http://{server}/computeMetadata/v1/instance/attributes/{key}"
    request = urllib.request.Request(address, headers={"Metadata-Flavor": "Google"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=_METADATA_SECONDS) as answer:
            return answer.read().decode()
    except OSError:
        return ""


def _in_tpu_pod() -> bool:
    """Asks what JAX asks. JAX itself, on a single host, may wait minutes for an answer or fail."""
    if not (importlib.util.find_spec("libtpu") and has_tpu()):
        return False
    slices = _number("MEGASCALE_NUM_SLICES")
    workers = os.environ.get("TPU_PROCESS_ADDRESSES", os.environ.get("TPU_WORKER_HOSTNAMES"))
    if workers is None and "TPU_SKIP_MDS_QUERY" not in os.environ:
        workers = _metadata("worker-network-endpoints")
        if workers and (
            found := re.search(r"MEGASCALE_NUM_SLICES: *'?(\d+)", _metadata("tpu-env"))
        ):
            slices = int(found[1])
    return slices > 1 or "," in (workers or "")


def _own_gpus() -> list[int] | None:
    """This task's share of its node's GPUs. Empty means all; None, JAX's choice of a single one."""
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        tasks, rank = _number("OMPI_COMM_WORLD_LOCAL_SIZE"), "OMPI_COMM_WORLD_LOCAL_RANK"
    elif "SLURM_GPUS_PER_TASK" in os.environ:  # Slurm shows each task only its own.
        return []
    else:
        tasks = math.ceil(_number("SLURM_STEP_NUM_TASKS") / _number("SLURM_STEP_NUM_NODES"))
        rank = "SLURM_LOCALID"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if tasks == 1:
        return []
    if not visible:
        return None
    share, first = len(visible.split(",")) // tasks, int(os.environ[rank])
    # With fewer GPUs in sight than tasks, each was already given its own, and the share is empty.
    return list(range(first * share, (first + 1) * share))


def _place(coordinator: str | None, count: int | None, index: int | None) -> dict[str, Any] | None:
    """The arguments for `jax.distributed.initialize`, or None for a host that trains alone."""
    if count == 1 and not index:
        return None
    if (coordinator, count, index) != (None, None, None):
        address, _, port = (coordinator or "").rpartition(":")
        if not (address and port.isdigit()) or index not in range(count or 0):
            raise InputError(_GIVE_FLAGS)
        private = address in ("localhost", "127.0.0.1")  # Then not open to other machines.
        return {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator if private else None,
            "num_processes": count,
            "process_id": index,
            "cluster_detection_method": "deactivate",
        }
    if _number("OMPI_COMM_WORLD_SIZE") > 1 or _number("SLURM_STEP_NUM_TASKS") > 1:
        return {"local_device_ids": _own_gpus()}
    return {} if _in_tpu_pod() else None


def connect(coordinator: str | None, count: int | None, index: int | None, timeout: int) -> None:
    """Joins the cluster that the arguments name, or else a job of several tasks, or a TPU pod."""
    if jax.distributed.is_initialized() or (place := _place(coordinator, count, index)) is None:
        return
    # JAX's own handler would swallow a SIGTERM that comes before the first step.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            **place, heartbeat_timeout_seconds=timeout, shutdown_timeout_seconds=_SHUTDOWN_SECONDS
        )
    except ValueError:  # As under Open MPI 5, which does not say where the first task runs.
        raise InputError(
            f"This is one of several tasks, but JAX cannot find the others. {_GIVE_FLAGS} "
            "With --hosts 1, each trains alone."
        ) from None
