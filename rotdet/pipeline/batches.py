"""Endless training batches, with Grain."""

import contextlib
import functools
import math
import os
from collections.abc import Generator, Sequence

import grain
import numpy as np

from rotdet.pipeline.augment import Augmentation, Example, random_crop
from rotdet.pipeline.padding import stack_examples
from rotdet.pipeline.workers import Arrays, batches_from_workers

_SHORTEST_EPOCH = 128  # The shorter a list, the longer Grain takes to shuffle it: 6 ms a draw at 4.
_ENDLESS = 1 << 48  # Grain's own endless length overflows in batches of one.
_CROPS_PER_REQUEST = 4  # Several workers share a large batch, so that few batches are in memory.


def usable_cores() -> int:
    """Under Slurm, or `taskset`, these are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def balanced_order(labels: Sequence[np.ndarray], rare: float = 0.1) -> list[int]:
    """Record numbers, repeated sqrt(rare / f) times if a class of theirs is in only f of them."""
    classes = [np.unique(own) for own in labels]
    share = np.bincount(np.concatenate(classes)) / len(classes)
    repeats = [max(1, np.sqrt(rare / share[own].min(initial=1))) for own in classes]
    whole = np.diff(np.round(np.cumsum(repeats) + 1e-9), prepend=0).astype(int)
    return np.repeat(np.arange(len(classes)), whole).tolist()


def training_batches(
    source: Sequence[Example],
    *,
    crop_size: int,
    augmentation: Augmentation,
    batch_size: int,
    capacity: int,
    seed: int,
    first_step: int = 0,
    order: Sequence[int] | None = None,
    host: int = 0,
    hosts: int = 1,
    workers: int = 0,
) -> Generator[Arrays]:
    """Batch k depends only on the seed and k, so a run resumes wherever it stopped.

    An epoch takes the records of `order`, or each record once. Each of the `hosts` reads only its
    own share of every batch. `workers` processes make the batches, or with none, threads do.
    """
    crop = functools.partial(random_crop, side=crop_size, augmentation=augmentation)
    records = list(order or range(len(source)))
    records *= math.ceil(_SHORTEST_EPOCH / len(records))
    epoch = grain.MapDataset.source(records).seed(seed).shuffle()
    crops = epoch.repeat().map(source.__getitem__).random_map(crop)
    stack = functools.partial(stack_examples, capacity=capacity)
    own = crops[first_step * batch_size + host : _ENDLESS : hosts]
    share = batch_size // hosts
    if workers:
        piece = math.gcd(share, _CROPS_PER_REQUEST)
        yield from batches_from_workers(own.batch(piece, batch_fn=stack), share // piece, workers)
    else:
        threads = min(1 + share * crop_size**2 // 2**20, usable_cores(), 32)
        reading = grain.ReadOptions(threads, threads + 1)
        batches = own.batch(share, batch_fn=stack).to_iter_dataset(reading)
        with contextlib.closing(iter(batches)) as stream:
            yield from stream
