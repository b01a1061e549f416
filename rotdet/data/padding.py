"""Pads examples into batches of static shape."""

from collections.abc import Sequence

import numpy as np

from rotdet import geometry
from rotdet.data.augment import Example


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
