"""Which labels give only the box around their object."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from rotdet.data.records import Sample


def on_the_axes(corners: Float[np.ndarray, "objects 4 2"]) -> Bool[np.ndarray, " objects"]:
    edges = np.abs(corners - np.roll(corners, 1, axis=1))
    return (edges.min(axis=2) <= 1e-4 * edges.max(axis=2)).all(axis=1)


def marked_upright(sample: Sample, as_drawn: Sequence[int] = ()) -> Sample:
    """With every box on the axes marked too, as most formats cannot tell it from a rotated one.

    The classes `as_drawn` lose the mark: the box around a round object is already its own.
    """
    upright = sample.objects.upright | on_the_axes(sample.corners)
    upright &= ~np.isin(sample.labels, as_drawn)
    return dataclasses.replace(sample, objects=sample.objects.replace(upright=upright))
