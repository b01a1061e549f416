"""Endless training batches, with Grain."""

import functools
from collections.abc import Sequence

import grain
import numpy as np

from rotdet import geometry
from rotdet.data.augment import Augmentation, Example, random_crop


def stack_examples(examples: Sequence[Example], capacity: int) -> dict[str, np.ndarray]:
    """One batch, with each image's objects padded to `capacity` and marked "present"."""
    counts = np.array([len(example["labels"]) for example in examples])
    if counts.max() > capacity:
        raise ValueError(f"An image has {counts.max()} objects, but there is room for {capacity}.")
    present = np.arange(capacity) < counts[:, None]

    def padded(values: np.ndarray, dtype: type) -> np.ndarray:
        result = np.zeros((*present.shape, *values.shape[1:]), dtype)
        result[present] = values
        return result

    corners, labels, ignore = (
        np.concatenate([example[key] for example in examples])
        for key in ("corners", "labels", "ignore")
    )
    return {
        "image": np.stack([example["image"] for example in examples]),
        "corners": padded(corners, np.float32),
        "boxes": padded(geometry.from_points(corners), np.float32),
        "labels": padded(labels, np.int32),
        "ignore": padded(ignore, bool),
        "present": present,
    }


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
