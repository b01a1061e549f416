"""What the benchmark scripts share."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

ROTDET = shutil.which("rotdet", path=Path(sys.executable).parent) or "rotdet"
# How a peer's program imports Ultralytics, which by itself would leave one core unused.
IMPORT_YOLO = """
import os, sys
os.environ["YOLO_OFFLINE"] = "true"
try:
    from ultralytics import YOLO
    from ultralytics.utils import torch_utils
except ModuleNotFoundError:
    sys.exit()
torch_utils.NUM_THREADS = len(os.sched_getaffinity(0))
"""


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_gigabytes: float


def run(*command: object) -> Finished:
    """Runs a whole process, timing it and measuring its own peak memory (on Linux)."""
    start = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return Finished(output, time.monotonic() - start, usage.ru_maxrss / 2**20)


def evaluate(*arguments: object) -> dict[str, Any]:
    return json.loads(run(ROTDET, "evaluate", "--json", *arguments).output)


def best_time(work: Callable[[], Any], seconds: float = 1.0) -> tuple[float, Any]:
    """The least time of at least two calls, and of as many as fit in `seconds`; and the result."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result
