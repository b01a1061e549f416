"""Cuts a training crop from an image, moving its pixels and labels by one affine map."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.images.tiling import cut_objects

# An "image", and the `Objects.arrays()` of what it shows.
Example = Mapping[str, np.ndarray]

_FLIPS = {"none": (0, 0), "horizontal": (1, 0), "both": (1, 1)}
_ON_AN_OBJECT = 0.85  # The share of crops placed over an object rather than anywhere.


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: str = "none"
    rotate_probability: float = 0.0
    rotate_degrees: float = 180.0  # The largest turn, either way.
    rotate_step: float = 0.0  # If set, turns are multiples of this many degrees.
    keep_upright: Sequence[int] = ()  # Images with these labels are never turned.
    shrink_turned: bool = False  # A turned image takes no more room than it had.
    grey_probability: float = 0.0
    keep_colour: Sequence[int] = ()  # Images with these labels are never made grey.
    zoom: Sequence[float] = (1.0, 1.0)
    brightness: float = 0.0  # Pixels are multiplied by up to exp(+-brightness).
    overhang: float = 0.0  # The share of a crop that may lie beyond the image, as padding does.
    even_classes: bool = False  # A crop seeks each class in its image equally often.
    skip_empty: bool = False  # Every crop is placed over an object.
    learn_angles: bool = False  # Upright labels turn like others, and a crop leaves them whole.

    def _turn(self, rng: np.random.Generator, upright: bool) -> float:
        """In degrees. An upright box fits its object only until it is turned off the axes."""
        if rng.random() >= self.rotate_probability:
            return 0.0
        step, largest = self.rotate_step, self.rotate_degrees
        if upright and not self.learn_angles:
            quarters = [q for q in (-90, 0, 90, 180) if abs(q) <= largest and q % (step or 90) == 0]
            return float(rng.choice(quarters))
        degrees = rng.uniform(-largest - step / 2, largest + step / 2)
        return round(degrees / step) * step if step else degrees

    def linear_map(self, rng: np.random.Generator, upright: bool = False) -> np.ndarray:
        """A random flip, turn and zoom. `upright` says that some label has no angle."""
        degrees = self._turn(rng, upright)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        mirror = np.where(rng.random(2) < 0.5 * np.array(_FLIPS[self.flip]), -1, 1)
        zoom = math.exp(rng.uniform(*np.log(self.zoom)))
        return zoom * np.array([[cos, -sin], [sin, cos]]) * mirror

    def recolour(
        self, image: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if rng.random() < self.grey_probability and not np.isin(labels, self.keep_colour).any():
            image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        if self.brightness:
            gain = math.exp(rng.uniform(-self.brightness, self.brightness))
            cv2.convertScaleAbs(image, image, alpha=gain)
        return image


def _place(
    frame: np.ndarray, objects: np.ndarray, side: int, rng: np.random.Generator, always: bool
) -> np.ndarray:
    """The crop's top left, within the image where it fits, and usually around a whole object."""
    low, high = np.sort([frame[:2], frame[2:] - side], axis=0)
    if len(objects) and (always or rng.random() < _ON_AN_OBJECT):
        extent = geometry.bounds(objects[rng.integers(len(objects))])
        low, high = np.clip(np.sort([extent[:2], extent[2:] - side], axis=0), low, high)
    return np.round(low + (high - low) * rng.random(2))


def random_crop(
    example: Example, rng: np.random.Generator, side: int, augmentation: Augmentation
) -> Example:
    """A square crop of the turned, flipped and zoomed image. What lies outside it is black."""
    height, width, _ = example["image"].shape
    if np.isin(example["labels"], augmentation.keep_upright).any():
        augmentation = dataclasses.replace(augmentation, rotate_probability=0)
    linear = augmentation.linear_map(rng, upright=bool(example["upright"].any()))
    if augmentation.shrink_turned:
        turn = linear / np.linalg.norm(linear[0])
        linear *= min(1, max(width, height) / (np.abs(turn) @ [width, height]).max())
    corners = example["corners"].astype(float) @ linear.T
    if np.linalg.det(linear) < 0:  # Clockwise again, with the same edge first.
        corners = corners[:, [1, 0, 3, 2]]
    frame = geometry.bounds(np.array([[0, 0], [width, 0], [width, height], [0, height]]) @ linear.T)
    frame[2:] += augmentation.overhang * side
    sought = ~example["ignore"]
    if augmentation.even_classes and sought.any():
        sought &= example["labels"] == rng.choice(np.unique(example["labels"][sought]))
    origin = _place(frame, corners[sought], side, rng, augmentation.skip_empty)
    # Labels put a pixel's centre at +0.5; OpenCV puts it on the integer.
    shift = linear @ [0.5, 0.5] - 0.5 - origin
    image = cv2.warpAffine(example["image"], np.c_[linear, shift], (side, side))
    moved = Objects.among(example).replace(corners=corners - origin)
    seen = cut_objects(moved, (side, side), shorten_upright=not augmentation.learn_angles)
    return {
        "image": augmentation.recolour(image, seen.labels, rng),
        **seen.arrays(),
        "seed": rng.integers(2**32, size=()),  # For what a detector draws at random.
    }
