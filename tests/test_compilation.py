import os
import socket
import subprocess
import sys

from tests.support import ROOT, finish

# The route of a user's own script. `rotdet.train` begins with `use_compilation_cache`.
HOST = """
import os, sys, jax
from rotdet.compilation import use_compilation_cache

address, index = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, index, None, "deactivate", coordinator_bind_address=address)
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x + 1)(1)
print(os.environ["XLA_FLAGS"], jax.process_index(), file=sys.stderr)
"""


def test_hosts_joined_by_the_user_tune_alone_and_each_fill_their_cache(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, address, index],
            cwd=ROOT,
            env=os.environ | {"ROTDET_CACHE": str(tmp_path / index), "XLA_FLAGS": ""},
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in "01"
    ]
    for index, host in enumerate(hosts):
        assert f"--xla_gpu_shard_autotuning=false  {index}" in finish(host)
        assert list(tmp_path.glob(f"{index}/compiled/**/jit_*-cache"))
