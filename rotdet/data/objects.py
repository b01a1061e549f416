"""The record of an image's objects."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped


def _column(blank: Any) -> Any:
    """A field that holds `blank` for every object, unless it is given."""
    return dataclasses.field(default_factory=lambda: blank)


@dataclasses.dataclass(frozen=True, eq=False)
class Objects:
    """An image's objects, as arrays with one row for each.

    Selecting, storing, padding and batching treat all fields alike, so a new field is one line
    here. Only code that moves geometry has to know which field is which.
    """

    corners: Float[np.ndarray, "objects 4 2"]  # In pixels, clockwise on screen.
    labels: Int[np.ndarray, " objects"] = _column(0)
    ignore: Bool[np.ndarray, " objects"] = _column(False)  # Difficult, crowd or don't-care.
    upright: Bool[np.ndarray, " objects"] = _column(False)  # Labelled without an angle.
    texts: Shaped[np.ndarray, " objects"] = _column(np.array("", object))  # Transcriptions.
    scores: Float[np.ndarray, " objects"] = _column(np.nan)  # Where a detector made the label.
    has_front: Bool[np.ndarray, " objects"] = _column(True)  # The first edge may be the front.

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if np.ndim(values) == 0:
                object.__setattr__(self, name, np.full(len(self), values))

    @classmethod
    def none(cls) -> "Objects":
        return cls(np.zeros((0, 4, 2)))

    @classmethod
    def among(cls, arrays: Mapping[str, Any]) -> "Objects":
        """The objects of a stored example, which also holds other things, such as its image."""
        return cls(**{name: arrays[name] for name in cls.__dataclass_fields__ if name in arrays})

    @classmethod
    def joined(cls, parts: Sequence["Objects"]) -> "Objects":
        names = cls.__dataclass_fields__
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, rows: np.ndarray | slice) -> "Objects":
        # No field needs filling in, and a data set takes a slice for each of its images.
        chosen = object.__new__(type(self))
        vars(chosen).update({name: values[rows] for name, values in vars(self).items()})
        return chosen

    def replace(self, **fields: Any) -> "Objects":
        return dataclasses.replace(self, **fields)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that training may use, as a pytree: all but text and a detector's scores."""
        fields = vars(self).items()
        return {k: values for k, values in fields if values.dtype.kind in "biuf" and k != "scores"}
