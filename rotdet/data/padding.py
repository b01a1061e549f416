"""Pads examples into batches of static shape."""

from collections.abc import Sequence

import numpy as np

from rotdet import geometry
from rotdet.data.augment import Example


def capacity_for(labels: Sequence[np.ndarray]) -> int:
    """Room for the objects of any example, rounded up so that similar runs compile alike."""
    return max(32, 1 << (max(map(len, labels)) - 1).bit_length())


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
        "seed": np.array([example.get("seed", 0) for example in examples], np.uint32),
    }
