"""Augmented crops a second from prepared data, and what each costs the training process.

python benchmarks/input_pipeline.py DATA [--crop 512] [--batch 16] [--workers 0 1 2]

Each row has one number of worker processes; with 0, threads make the batches. Batches go to the
device as in training, but no network runs. Use idle cores.
"""

import argparse
import contextlib
import itertools
import time
from pathlib import Path

import jax

import rotdet
from rotdet.cli.process import reuse_freed_memory
from rotdet.images.pixels import Levels
from rotdet.images.tiling import choose_sizing
from rotdet.pipeline.augment import Augmentation
from rotdet.training.feeding import device_batches
from rotdet.training.schedule import Clock

WARM_UP_CROPS, TIMED_CROPS = 800, 4800


def measure(options: argparse.Namespace, workers: int) -> tuple[float, float]:
    """Crops a second, and the milliseconds that all threads of this process spend on one."""
    samples = [sample for sample in rotdet.read_dataset(options.data).samples if sample.image]
    batches = device_batches(
        samples,
        Clock(0, 0, 0),
        origin=options.data,
        cache=None,
        sizing=choose_sizing(samples, options.crop, "auto", 1.0),
        levels=Levels(),
        crop_size=options.crop,
        augmentation=Augmentation("both", 0.5, zoom=(0.8, 1.25), brightness=0.2),
        plain_finish=0,
        balance=False,
        batch_size=options.batch,
        accumulate=1,
        seed=0,
        workers=workers,
    )

    def take(crops: int) -> int:
        taken = map(jax.block_until_ready, itertools.islice(batches, crops // options.batch))
        return sum(options.batch for _ in taken)

    with contextlib.closing(batches):
        take(WARM_UP_CROPS)
        start, own_start = time.perf_counter(), time.process_time()
        crops = take(TIMED_CROPS)
        return crops / (time.perf_counter() - start), (
            time.process_time() - own_start
        ) / crops * 1e3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--crop", type=int, default=512)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    reuse_freed_memory()
    print("workers  crops/s  times one worker  own ms a crop")
    results = {workers: measure(options, workers) for workers in sorted({1, *options.workers})}
    for workers, (rate, own) in results.items():
        print(f"{workers:7}  {rate:7.0f}  {rate / results[1][0]:16.2f}  {own:13.3f}")
