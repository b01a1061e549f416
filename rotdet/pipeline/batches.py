"""Endless training batches, with Grain."""

import functools
import math
import os
from collections.abc import Sequence

import grain
import numpy as np

from rotdet.pipeline.augment import Augmentation, Example, random_crop
from rotdet.pipeline.padding import stack_examples

_SHORTEST_EPOCH = 128  # The shorter a list, the longer Grain takes to shuffle it: 6 ms a draw at 4.
_ENDLESS = 1 << 48  # Grain's own endless length overflows in batches of one.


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
) -> grain.IterDataset:
    """Batch k depends only on the seed and k, so a run resumes wherever it stopped.

    An epoch takes the records of `order`, or each record once. Each of the `hosts` reads only its
    own share of every batch.
    """
    crop = functools.partial(random_crop, side=crop_size, augmentation=augmentation)
    records = list(order or range(len(source)))
    records *= math.ceil(_SHORTEST_EPOCH / len(records))
    epoch = grain.MapDataset.source(records).seed(seed).shuffle()
    crops = epoch.repeat().map(source.__getitem__).random_map(crop)
    stack = functools.partial(stack_examples, capacity=capacity)
    own = crops[first_step * batch_size + host : _ENDLESS : hosts]
    batches = own.batch(batch_size // hosts, batch_fn=stack)
    threads = min(1 + batch_size // hosts * crop_size**2 // 2**20, os.cpu_count() or 1, 32)
    return batches.to_iter_dataset(grain.ReadOptions(threads, threads + 1))
