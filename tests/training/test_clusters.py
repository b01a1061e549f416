"""Finding a cluster and its accelerators, against stand-ins on this machine."""

import http.server
import os
import socket
import sys
import threading
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import jax
import pytest
from jax._src.clusters import ClusterEnv

from rotdet import InputError
from rotdet.training import accelerators, clusters
from tests.support import write_tree

TPU_V4 = {"0/vendor": "0x1ae0\n", "0/device": "0x005e\n"}
GOOGLE_NETWORK_CARD = {"1/vendor": "0x1ae0\n", "1/device": "0x0042\n"}


@pytest.fixture(autouse=True)
def cloud(monkeypatch, tmp_path):
    """A metadata server on loopback, a machine without devices, and a JAX that joins nothing."""
    state = SimpleNamespace(attributes={}, asked=[], joined=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(key := self.path.removeprefix("/computeMetadata/v1/instance/"))
            known = self.headers["Metadata-Flavor"] == "Google" and key in state.attributes
            self.send_response(200 if known else 404)
            self.end_headers()
            self.wfile.write(state.attributes.get(key, "No such key, sorry").encode())

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(accelerators, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(accelerators, "_NVIDIA_FILES", [tmp_path / "dev/nvidiactl"])
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: state.joined.append(given))
    monkeypatch.setitem(sys.modules, "libtpu", SimpleNamespace(__spec__=ModuleSpec("libtpu", None)))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        os.environ["GCE_METADATA_IP"] = address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setattr(clusters, "_METADATA_SERVER", address)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        server.shutdown()


ONE, TWO = "a:1:10.0.0.1", "a:1:10.0.0.1,b:2:10.0.0.2"


@pytest.mark.parametrize(
    ("environment", "attributes", "pod"),
    [
        ({"TPU_PROCESS_ADDRESSES": "local", "TPU_WORKER_HOSTNAMES": "localhost"}, {}, False),
        ({"TPU_SKIP_MDS_QUERY": "1"}, {"worker-network-endpoints": TWO}, False),
        ({}, {}, False),
        ({}, {"worker-network-endpoints": ONE}, False),
        ({}, {"worker-network-endpoints": TWO}, True),
        ({}, {"worker-network-endpoints": ONE, "tpu-env": "MEGASCALE_NUM_SLICES: '2'"}, True),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, {}, True),
        ({"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "2"}, {}, True),
    ],
)
def test_a_tpu_joins_others_only_if_there_are_others(cloud, tmp_path, environment, attributes, pod):
    write_tree(tmp_path, TPU_V4)
    os.environ.update(environment)
    cloud.attributes = {f"attributes/{key}": value for key, value in attributes.items()}
    clusters.connect(None, None, None, 60)
    assert len(cloud.joined) == pod


def test_a_tpu_trains_alone_if_the_metadata_server_is_silent(cloud, tmp_path, monkeypatch):
    write_tree(tmp_path, TPU_V4)
    monkeypatch.setattr(clusters, "_METADATA_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        os.environ["GCE_METADATA_IP"] = f"127.0.0.1:{silent.getsockname()[1]}"
        clusters.connect(None, None, None, 60)
    assert not cloud.joined


@pytest.mark.parametrize(("devices", "hosts"), [(GOOGLE_NETWORK_CARD, None), (TPU_V4, 1)])
def test_nothing_is_asked_without_a_tpu_or_with_one_host(cloud, tmp_path, devices, hosts):
    write_tree(tmp_path, devices)
    cloud.attributes = {"attributes/worker-network-endpoints": TWO}
    clusters.connect(None, hosts, None, 60)
    assert not cloud.asked and not cloud.joined


def slurm(tasks, local, **more):
    job = {"JOB_ID": 7, "STEP_NODELIST": "n[1-2]", "STEP_NUM_NODES": 2, "PROCID": local}
    job |= {"NTASKS": 2 * tasks, "STEP_NUM_TASKS": 2 * tasks, "LOCALID": local, **more}
    return {f"SLURM_{name}": str(value) for name, value in job.items()}


def open_mpi(tasks, local):
    job = {"SIZE": 4, "RANK": 1, "LOCAL_SIZE": tasks, "LOCAL_RANK": local}
    job = {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in job.items()}
    return job | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("job", "visible", "used"),
    [
        (slurm(1, 0), "0,1,2,3", "all"),
        (slurm(1, 0), None, "all"),
        (slurm(2, 1), "0,1,2,3", [2, 3]),
        (slurm(4, 3), "4,5,6,7", [3]),
        (slurm(4, 3), "0", "all"),
        (slurm(2, 1, GPUS_PER_TASK=2), "0,1", "all"),
        (open_mpi(1, 0), None, "all"),
        (open_mpi(2, 1), None, [1]),
    ],
)
def test_the_tasks_on_a_node_share_all_its_gpus(cloud, job, visible, used):
    os.environ.update(job | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {}))
    clusters.connect(None, None, None, 60)
    # JAX fills in the rest. It hides GPUs only if it is left with a list of some.
    given = cloud.joined[0]["local_device_ids"]
    *_, chosen = ClusterEnv.auto_detect_unset_distributed_params(None, None, None, given, None, 1)
    assert (chosen or "all") == used


@pytest.mark.parametrize("flags", [(None, 2, None), ("a", 2, 0), ("a:1", 2, 2), ("a:1", 1, 1)])
def test_incomplete_cluster_flags_are_refused(flags):
    with pytest.raises(InputError, match="Give all of --coordinator"):
        clusters.connect(*flags, 60)


@pytest.mark.parametrize(
    ("files", "backend", "asked_for", "said"),
    [
        (TPU_V4, "cpu", None, f'pip install "jax[tpu]=={jax.__version__}"'),
        ({"dev/nvidiactl": "", "dev/vendor": "", "dev/device": ""}, "cpu", None, "jax[cuda12]"),
        (TPU_V4, "tpu", None, ""),
        (TPU_V4, "cpu", "cpu", ""),
        (GOOGLE_NETWORK_CARD, "cpu", None, ""),
    ],
)
def test_an_unused_accelerator_is_reported(
    tmp_path, monkeypatch, capsys, files, backend, asked_for, said
):
    write_tree(tmp_path, files)
    config = SimpleNamespace(values={"jax_platforms": asked_for})
    seen = SimpleNamespace(default_backend=lambda: backend, config=config)
    seen.__version__ = jax.__version__
    monkeypatch.setattr(accelerators, "jax", seen)
    accelerators.report_unused_accelerator()
    message = capsys.readouterr().err
    assert said in message and bool(message) == bool(said)


def test_a_job_that_jax_cannot_place_is_told_to_give_the_flags(monkeypatch):
    def initialize(**_):
        raise ValueError("coordinator_address should be defined.")  # JAX's, under Open MPI 5.

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    os.environ["OMPI_COMM_WORLD_SIZE"] = "2"
    with pytest.raises(InputError, match=r"cannot find the others\. Give all of --coordinator"):
        clusters.connect(None, None, None, 60)
