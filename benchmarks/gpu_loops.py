"""Loop turns, sorts and memory of assignment and NMS, compiled for an H100 without one.

pip install --target PLUGIN jax-cuda12-pjrt==0.10.2 nvidia-cuda-nvcc-cu12
python benchmarks/gpu_loops.py --plugin PLUGIN [--dota LABELS]

Sorts, kernels and memory are read from the compiled program. Turns depend on the data, so they
are counted by running the accelerator's blocks on the CPU: on scattered objects, and on the most
crowded tiles in a folder of DOTA's label files, four at full size and four at half. It makes
private calls of jax 0.10.2.
"""

import argparse
import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jaxlib import xla_client

from rotdet import geometry
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.assignment import Predicted, assign_by_overlap
from rotdet.detectors.dynamic import assign_dynamically

TILES, SIDE, OBJECTS, ROOM, CLASSES, CANDIDATES = 8, 1024, 500, 512, 15, 8192
H100 = """
platform_name: "CUDA"  device_description_str: "H100"  dnn_version_info { major: 9 }
runtime_version { major: 12 minor: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 85000000000  memory_bandwidth: 3350000000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}"""


class Job(NamedTuple):
    title: str
    function: Callable[..., Any]  # Of one tile.
    inputs: Callable[[np.ndarray, np.ndarray], tuple[Any, ...]]  # From its boxes and labels.


def jittered(boxes: np.ndarray) -> np.ndarray:
    """Predictions of these boxes, wrong by about a tenth of their short sides."""
    noise = np.random.default_rng(0).normal(0, 0.1, boxes.shape)
    noise[:, :4] *= boxes[:, 2:4].min(axis=1, keepdims=True)
    return (boxes + noise).astype("f4")


def assignment_inputs(anchors: Anchors, levels: range, boxes: Any, labels: Any) -> tuple[Any, ...]:
    grid = anchors.boxes(levels, [(SIDE >> level,) * 2 for level in levels])
    logits, strides = np.zeros((len(grid), CLASSES), "f4"), np.full(len(grid), 8, "f4")
    objects = {"boxes": np.resize(boxes, (ROOM, 5)), "labels": np.resize(labels, ROOM)}
    objects |= {"present": np.arange(ROOM) < len(boxes), "ignore": np.zeros(ROOM, bool)}
    return Predicted._make([grid, grid, logits, strides]), objects


def nms_inputs(quads: bool, boxes: np.ndarray, labels: np.ndarray) -> tuple[Any, ...]:
    shapes = jittered(np.resize(boxes, (CANDIDATES, 5)))
    scores = np.random.default_rng(0).random(CANDIDATES, "f4")
    return geometry.to_corners(shapes) if quads else shapes, scores, np.resize(labels, CANDIDATES)


def jobs() -> Iterator[Job]:
    def nms(threshold: float, shapes: Any, scores: Any, labels: Any) -> Any:
        return geometry.nms(shapes, scores, threshold, labels)

    retinanet = Anchors(ratios=(1, 1 / 2, 2, 1 / 3, 3, 1 / 5, 5)), range(3, 8)
    turned = Anchors(scales=1, ratios=(1 / 3, 3), angles=(-90, -75, -60, -45, -30, -15, 0))
    for name, horizontal, layout in (
        ("Upright", True, retinanet),
        ("Rotated", False, (turned, range(3, 8))),
    ):
        rule = functools.partial(assign_by_overlap, horizontal=horizontal)
        yield Job(f"{name} anchors", rule, functools.partial(assignment_inputs, *layout))
    for scales, levels in (1, range(3, 6)), (1, range(2, 6)), (13, range(3, 6)):
        inputs = functools.partial(assignment_inputs, Anchors(scales=scales, ratios=(1,)), levels)
        yield Job("Dynamic assignment", assign_dynamically, inputs)
    for quads, threshold in (False, 0.1), (False, 0.7), (True, 0.3):
        title = f"NMS of {'quadrilaterals' if quads else 'boxes'} at {threshold}"
        yield Job(title, functools.partial(nms, threshold), functools.partial(nms_inputs, quads))


def scattered_tile() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 10, 10, -1.57], [SIDE, SIDE, 80, 80, 1.57], (OBJECTS, 5))
    return boxes.astype("f4"), rng.integers(CLASSES, size=OBJECTS, dtype="i4")


def crowded_tiles(folder: Path, scale: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The most crowded tile of each of the most crowded images, cut to its first 500 objects."""
    tiles = []
    for path in sorted(folder.glob("*.txt")):
        rows = [row for row in map(str.split, path.read_text().splitlines()) if len(row) > 8]
        if len(rows) >= OBJECTS:
            boxes = geometry.from_points(
                np.array([row[:8] for row in rows], "f4").reshape(-1, 4, 2)
            )
            boxes[:, :4] *= scale
            labels = np.unique([row[8] for row in rows], return_inverse=True)[1].astype("i4")
            places, tile, counts = np.unique(
                boxes[:, :2] // SIDE, axis=0, return_inverse=True, return_counts=True
            )
            boxes[:, :2] -= SIDE * places[counts.argmax()]
            inside = np.flatnonzero(tile == counts.argmax())[:OBJECTS]
            tiles.append((counts.max(), boxes[inside], labels[inside]))
    return [tile[1:] for tile in sorted(tiles, key=lambda tile: -tile[0])[: TILES // 2]]


def count_turns(job: Job, tiles: list[tuple[np.ndarray, np.ndarray]]) -> list[int]:
    turns, while_loop = [], jax.lax.while_loop

    def counted(body: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *state: (jax.debug.callback(lambda: turns.append(1)), body(*state))[1]

    def run(tile: tuple[np.ndarray, np.ndarray]) -> int:
        turns.clear()
        jax.block_until_ready(compiled(*job.inputs(*tile)))
        jax.effects_barrier()
        return len(turns)

    compiled, fori_loop = jax.jit(lambda *given: job.function(*given)), jax.lax.fori_loop
    with mock.patch.multiple(
        jax.lax,
        platform_dependent=lambda cpu, default: default(),
        while_loop=lambda test, body, start: while_loop(test, counted(body), start),
        fori_loop=lambda first, stop, body, start: fori_loop(first, stop, counted(body), start),
    ):
        return list(map(run, tiles))


def compile_only_h100(folder: Path) -> jax.sharding.Sharding:
    cuda = f"--xla_gpu_cuda_data_dir={folder / 'nvidia/cuda_nvcc'}"
    os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 {cuda}"
    library = folder / "jax_plugins/xla_cuda12/xla_cuda_plugin.so"
    api = xla_client.load_pjrt_plugin_dynamically("cuda", str(library))
    xla_client.initialize_pjrt_plugin("cuda")
    describe_card: Any = xla_client.make_c_api_device_topology
    topology = describe_card(api, "", target_config=H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology._make_compile_only_devices()[0])


def compile_job(job: Job, h100: jax.sharding.Sharding) -> Any:
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((TILES, *x.shape), x.dtype, sharding=h100),
        job.inputs(*scattered_tile()),
    )
    return jax.jit(jax.vmap(job.function)).lower(*shapes).compile()


def describe(compiled: Any) -> list[str]:
    """Loops, kernels in one turn, sorts, and working memory for one tile."""
    text = compiled.as_text()
    names = re.findall(r" while\(.*body=(%?[\w.-]+)", text)
    bodies = "".join(text.split(f"\n{name} (")[1].split("\n}")[0] for name in names)
    kernels = len(re.findall(r" (fusion|sort|custom-call|copy)\(", bodies))
    counts = len(names), kernels, len(re.findall(r" sort\(|DeviceRadixSort", text))
    megabytes = compiled.memory_analysis().temp_size_in_bytes / TILES / 1e6
    return [*map(str, counts), f"{megabytes:.0f} MB"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", type=Path, required=True, help="where the two packages are")
    parser.add_argument("--dota", type=Path, help="DOTA's label files")
    options = parser.parse_args()
    h100 = compile_only_h100(options.plugin)
    crowded = [t for scale in (1, 0.5) if options.dota for t in crowded_tiles(options.dota, scale)]
    columns = ["Work", "Anchors or boxes", "Turns", "Turns on DOTA", "Loops", "Kernels a turn"]
    columns += ["Sorts", "Memory a tile"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for job in jobs():
        turns, *on_dota = count_turns(job, [scattered_tile(), *crowded])
        size = len(jax.tree.leaves(job.inputs(*scattered_tile()))[0])
        row = job.title, f"{size:,}", str(turns), " ".join(map(str, on_dota))
        print("|", " | ".join([*row, *describe(compile_job(job, h100))]), "|", flush=True)
