"""How an image is shown to the network: what the caller asks for, and what was then chosen."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from rotdet.data.records import Detections
from rotdet.errors import InputError, unknown
from rotdet.images.pixels import Levels

LARGEST_SCALE = 16
_SCALE_RULES = ("auto", "training", "search")
_REASONS = {
    "training": "as in training",
    "pixel size": "from the ground size of the pixels",
    "search": "the best of several that were tried",
    "set": "as set",
}


@dataclasses.dataclass(frozen=True)
class ViewOptions:
    """The options of `Detector.attempts` that bear on the pixels, checked."""

    scale: float | str
    scales: Sequence[float]
    flip: bool
    levels: Levels

    def __post_init__(self) -> None:
        if isinstance(self.scale, str):
            if self.scale not in _SCALE_RULES:
                raise unknown("scale", self.scale, [*_SCALE_RULES, "a number"])
        elif not 0 < self.scale <= LARGEST_SCALE:
            raise InputError(
                f"The scale must be above 0 and at most {LARGEST_SCALE}; got {self.scale}."
            )
        if not self.scales or not all(0 < scale <= 8 for scale in self.scales):
            raise InputError(f"Scales must be above 0 and at most 8; got {list(self.scales)}.")


class Scale(NamedTuple):
    factor: float  # The network's pixels for each of the image's, along a side.
    reason: Literal["training", "pixel size", "search", "set"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(Detections):
    """`Detections`, with the scale and the pixel levels at which the image was read."""

    scale: Scale
    levels: Levels
    path: Path | None = None  # The image's file, if it has one.


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"


def describe_choices(predictions: Iterable[Prediction]) -> list[str]:
    """A line for each way in which a scale or levels were chosen, however many the images."""
    factors, stretches = collections.defaultdict(list), collections.defaultdict(list)
    for found in predictions:
        factors[found.scale.reason].append(found.scale.factor)
        if found.levels.low:
            stretches[found.levels.reason].append(str(found.levels))
    lines = []
    for reason, values in factors.items():
        span = " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values))))
        hint = "" if reason in ("training", "set") else " --scale sets another."
        lines.append(f"Scale for {_images(len(values))}: {span} ({_REASONS[reason]}).{hint}")
    for texts in stretches.values():
        shown = texts[0] if len(set(texts)) == 1 else f"each its own, such as {texts[0]}"
        lines.append(f"Levels for {_images(len(texts))}: {shown}. --levels sets others.")
    return lines
