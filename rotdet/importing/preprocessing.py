"""What mmrotate does to an image before its network sees it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rotdet.images.tiling import Sizing
from rotdet.importing.config_text import Section
from rotdet.models.layers import IMAGENET_STD
from rotdet.options import Option

# These steps leave the pixels alone. In 0.x, a test flips only if MultiScaleFlipAug says so.
_NEUTRAL = "LoadAnnotations", "ConvertBoxType", "PackDetInputs", "DefaultFormatBundle", "Collect"
_NEUTRAL_IN_0 = "ImageToTensor", "RandomFlip", "RRandomFlip"
_SIDE = Option(tuple, low=32, high=8192, items=int)
_TILE_OVERLAP = 200  # As mmrotate cuts DOTA's scenes.
_ANY_SIDE = 1, 1 << 24


@dataclasses.dataclass
class Preprocessing:
    """Colours are in the network's own order, unless they are said to be RGB."""

    rgb: bool = False
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    normalised: bool = False
    sides: tuple[int, ...] = ()  # The most that a resized image's short and long side may be.
    padded_side: int = 0  # Of the square that every image is padded to, if there is one.
    padding: tuple[float, ...] = ()  # Empty for the mean.

    def in_rgb(self, values: Any) -> Any:
        return values if self.rgb else values[::-1]

    def first_kernel(self, kernel: np.ndarray) -> np.ndarray:
        """The same filter, for RGB that has been divided by ImageNet's deviations."""
        factors = np.divide(IMAGENET_STD, self.in_rgb(self.std))
        return kernel[:, :, self.in_rgb([0, 1, 2])] * factors[:, None]

    def sizing(self, tiled: bool) -> Sizing:
        short, long = self.sides
        return Sizing(
            image_size=long,
            scale=1.0,
            fit_range=() if tiled else _ANY_SIDE,
            object_size=_TILE_OVERLAP,
            side_range=_ANY_SIDE,
            tile_size=max(self.padded_side, long) if tiled or self.padded_side else 0,
            short_limit=short if short < long else 0,
            padding=[round(value) for value in self.in_rgb(self.padding or self.mean)],
            snug=not (tiled or self.padded_side),
        )


def _normalise(step: Section, order: str, default: bool, found: Preprocessing) -> None:
    found.rgb = step.one_of(order, False, True, default=default)
    found.mean, found.std = step.numbers("mean", 3, 0), step.numbers("std", 3, 1e-3)
    found.normalised = True


def _resize(step: Section, key: str, found: Preprocessing) -> None:
    match step.get(key):
        case [int(), int()] as sides:
            found.sides = tuple(sorted(_SIDE.checked(f"{step.where}.{key}", sides)))
        case other:
            raise step.refusal(key, other, "one width and height")


def _pad(step: Section, found: Preprocessing) -> None:
    step.one_of("size_divisor", None, 32, default=None)
    if step.get("size", None) is not None:
        found.padded_side = max(step.number("size", _SIDE))
    value = step.part("pad_val", {}) if isinstance(step.get("pad_val", {}), dict) else step
    value.skip("seg", "masks")
    key = "pad_val" if value is step else "img"
    if found.normalised:
        value.one_of(key, 0, default=0)
    else:  # The pixels are still BGR.
        found.padding = (value.number(key, Option(tuple, low=0, high=255), 0) * 3)[:3]


def _read_steps(steps: list[Section], found: Preprocessing, neutral: tuple[str, ...]) -> None:
    for step in steps:
        match kind := step.get("type"):
            case "LoadImageFromFile":
                step.at_defaults(color_type="color", channel_order="bgr", imdecode_backend="cv2")
                step.skip("file_client_args", "backend_args", "to_float32")
            case "MultiScaleFlipAug":
                step.at_defaults(flip=False)
                _resize(step, "img_scale", found)
                _read_steps(step.parts("transforms"), found, _NEUTRAL + _NEUTRAL_IN_0)
            case "RResize":
                step.skip("img_scale")  # MultiScaleFlipAug's takes its place.
            case "Resize":
                step.one_of("keep_ratio", True, default=False)
                step.at_defaults(interpolation="bilinear")
                if not found.sides:
                    _resize(step, "scale", found)
            case "Normalize":
                _normalise(step, "to_rgb", True, found)
            case "Pad":
                _pad(step, found)
            case _ if kind in neutral:
                step.skip_the_rest()
            case _:
                raise step.refusal("type", kind)
        step.refuse_the_rest()


def read_preprocessing(config: Mapping[str, Any], model: Section) -> Preprocessing:
    """From the pipeline of the test data or, if there is none, of the validation data."""
    found, newer = Preprocessing(), model.get("data_preprocessor", None) is not None
    if newer:
        key = "test_dataloader" if config.get("test_dataloader") else "val_dataloader"
        data = Section(key, config.get(key)).part("dataset")
    else:
        splits = Section("data", config.get("data"))
        data = splits.part("test" if splits.get("test", None) else "val")
    _read_steps(data.parts("pipeline"), found, _NEUTRAL)
    if not found.sides:
        raise data.refusal("pipeline", "no resizing", "one that resizes images")
    if newer:
        first = model.part("data_preprocessor")
        first.one_of("type", "DetDataPreprocessor")
        first.at_defaults(pad_value=0)
        first.one_of("pad_size_divisor", 1, 32, default=1)
        first.skip("boxtype2tensor", "batch_augments", "non_blocking")
        _normalise(first, "bgr_to_rgb", False, found)
    found.padding = found.padding[::-1] if found.rgb else found.padding
    return found
