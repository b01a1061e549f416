"""Pads examples into batches of static shape."""

from collections.abc import Sequence

import numpy as np

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.pipeline.augment import Example


def capacity_for(labels: Sequence[np.ndarray]) -> int:
    """Room for the objects of any example, rounded up so that similar runs compile alike."""
    return max(32, 1 << (max(map(len, labels)) - 1).bit_length())


def stack_examples(examples: Sequence[Example], capacity: int) -> dict[str, np.ndarray]:
    """One batch, with each image's objects padded to `capacity` and marked "present"."""
    counts = np.array([len(example["labels"]) for example in examples])
    if counts.max() > capacity:
        raise ValueError(f"An image has {counts.max()} objects, but there is room for {capacity}.")
    present = np.arange(capacity) < counts[:, None]

    def padded(values: np.ndarray) -> np.ndarray:
        narrow = {"f": np.float32, "i": np.int32}.get(values.dtype.kind, values.dtype)
        result = np.zeros((*present.shape, *values.shape[1:]), narrow)
        result[present] = values
        return result

    objects = Objects.joined([Objects.among(example) for example in examples])
    return {
        "image": np.stack([example["image"] for example in examples]),
        **{name: padded(values) for name, values in objects.arrays().items()},
        "boxes": padded(geometry.from_points(objects.corners)),
        "present": present,
        "seed": np.array([example.get("seed", 0) for example in examples], np.uint32),
    }
