"""Endless training batches, with Grain."""

import functools
from collections.abc import Sequence

import grain

from rotdet.data.augment import Augmentation, Example, random_crop
from rotdet.data.padding import stack_examples


def training_batches(
    source: Sequence[Example],
    *,
    crop_size: int,
    augmentation: Augmentation,
    batch_size: int,
    capacity: int,
    seed: int,
    first_step: int = 0,
) -> grain.IterDataset:
    """Batch k depends only on the seed and k, so a run resumes wherever it stopped."""
    crop = functools.partial(random_crop, side=crop_size, augmentation=augmentation)
    crops = grain.MapDataset.source(source).seed(seed).shuffle().repeat().random_map(crop)
    stack = functools.partial(stack_examples, capacity=capacity)
    batches = crops[first_step * batch_size :].batch(batch_size, batch_fn=stack)
    threads = 1 + batch_size * crop_size**2 // 2**20
    return batches.to_iter_dataset(grain.ReadOptions(min(threads, 16), 2 * min(threads, 16)))
