"""How an image is shown to the network: what the caller asks for, and what was then chosen."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from rotdet.data.records import Detections
from rotdet.errors import InputError, unknown
from rotdet.images.pixels import Levels

LARGEST_SCALE = 16
_SCALE_RULES = ("auto", "training", "search")
_REASONS = {
    "training": "as in training",
    "pixel size": "from the ground size of the pixels",
    "search": "where the model is most confident",
    "set": "as set",
}


@dataclasses.dataclass(frozen=True)
class ViewOptions:
    """The options of `Detector.attempts` that bear on the pixels, checked."""

    scale: float | str
    levels: Sequence[float]
    bands: Sequence[int]
    scales: Sequence[float]
    flip: bool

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
        if len(self.levels) and not (
            len(self.levels) == 2 and -math.inf < self.levels[0] < self.levels[1] < math.inf
        ):
            raise InputError(
                "Levels are the pixel values that become black and white, the lower first, "
                f"such as 0,4095; got {list(self.levels)}."
            )


class Scale(NamedTuple):
    factor: float  # The network's pixels for each of the image's, along a side.
    reason: Literal["training", "pixel size", "search", "set"]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Detections):
    """`Detections`, with the scale and the pixel levels at which the image was read."""

    scale: Scale
    levels: Levels


def _span(values: Sequence[float], digits: int) -> str:
    least, most = (f"{float(f'{value:.{digits}g}'):g}" for value in (min(values), max(values)))
    return least if least == most else f"{least} to {most}"


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"


def describe_choices(predictions: Iterable[Prediction]) -> list[str]:
    """A few lines for the user on the scales and levels used, however many the images."""
    factors, stretched = collections.defaultdict(list), []
    for found in predictions:
        factors[found.scale.reason].append(found.scale.factor)
        if found.levels.low:
            stretched.append(found.levels)
    lines = [
        f"Scale {_span(values, 3)} for {_images(len(values))}, {_REASONS[reason]}."
        for reason, values in factors.items()
    ]
    if factors.keys() - {"training", "set"}:
        lines[-1] += " --scale sets another."
    if stretched:
        black = _span([value for levels in stretched for value in levels.low], 5)
        white = _span([value for levels in stretched for value in levels.high], 5)
        lines.append(
            f"Levels for {_images(len(stretched))}: black at {black}, white at {white}. "
            "--levels sets others."
        )
    return lines
