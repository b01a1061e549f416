"""Rotated object detection in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rotdet import analysis, geometry, losses
    from rotdet.data.records import Detections
    from rotdet.errors import InputError
    from rotdet.images.video import Video
    from rotdet.importing.converting import import_model
    from rotdet.inference.detector import Detector
    from rotdet.inference.export import export
    from rotdet.inference.upright import rotate_labels
    from rotdet.inference.video import detect_video
    from rotdet.labels.converting import convert
    from rotdet.labels.reading import read_dataset
    from rotdet.reports.evaluating import evaluate
    from rotdet.settings.loading import load_config, new_config
    from rotdet.training.run import train
    from rotdet.training.trainable import build_detector

__all__ = [
    "Detections",
    "Detector",
    "InputError",
    "Video",
    "analysis",
    "build_detector",
    "convert",
    "detect_video",
    "evaluate",
    "export",
    "geometry",
    "import_model",
    "load_config",
    "losses",
    "new_config",
    "read_dataset",
    "rotate_labels",
    "train",
]

_HOMES = {
    "Detections": "rotdet.data.records",
    "Detector": "rotdet.inference.detector",
    "InputError": "rotdet.errors",
    "Video": "rotdet.images.video",
    "build_detector": "rotdet.training.trainable",
    "convert": "rotdet.labels.converting",
    "detect_video": "rotdet.inference.video",
    "evaluate": "rotdet.reports.evaluating",
    "export": "rotdet.inference.export",
    "import_model": "rotdet.importing.converting",
    "load_config": "rotdet.settings.loading",
    "new_config": "rotdet.settings.loading",
    "read_dataset": "rotdet.labels.reading",
    "rotate_labels": "rotdet.inference.upright",
    "train": "rotdet.training.run",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that light commands load neither JAX nor Flax.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"rotdet.{name}")
    raise AttributeError(f"module 'rotdet' has no attribute {name!r}")
