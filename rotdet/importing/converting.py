"""A checkpoint of mmrotate in, a model file out."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Sample, class_key
from rotdet.errors import InputError
from rotdet.images.pixels import Levels
from rotdet.importing import retinanets, rtmdet
from rotdet.importing.checkpoint import read_checkpoint
from rotdet.importing.config_text import Section, parse_config, read_config
from rotdet.importing.preprocessing import read_preprocessing
from rotdet.importing.weights import Source, convert_weights
from rotdet.options import Option
from rotdet.outputs import Outputs
from rotdet.settings.building import abstract_variables
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in, load_config
from rotdet.settings.resolving import resolve
from rotdet.settings.schema import Settings
from rotdet.workdir import Run
from rotdet.workdir.folder import Weights, model_bytes

PathLike = str | os.PathLike[str]

_DETECTORS = {
    "RotatedRetinaNet": retinanets.translate,
    "RetinaNet": retinanets.translate,
    "R3Det": retinanets.translate,
    "RefineSingleStageDetector": retinanets.translate,
    "RTMDet": rtmdet.translate,
}
_DOTAS_FIRST_CLASSES = ["plane", "baseball-diamond", "bridge"]


@dataclasses.dataclass(frozen=True, repr=False)
class Imported:
    """A model file that has been written. It stands for its path, and prints as a summary."""

    path: Path
    run: Run

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        model, sizing = self.run.settings.model, self.run.sizing
        shown = f"cut into tiles of {sizing.tile_size} px, at their own scale"
        if sizing.fit_range:
            sides = f"{sizing.image_size} by {sizing.short_limit or sizing.image_size} px"
            shown = f"fitted into {sides}; to cut a large scene into tiles, predict with --scale 1"
        return (
            f"Wrote {self.path}: {model.name} on {model.backbone}, with NMS at {model.nms_iou:g}.\n"
            f"Classes: {', '.join(self.run.classes)}.\nImages are {shown}."
        )


def _nms_iou(test: Section) -> float:
    test.one_of("min_bbox_size", 0, -1, default=0)
    test.skip("score_thr", "nms_pre", "max_per_img")  # The caller's choice, or limits for speed.
    nms = test.part("nms")
    nms.at_defaults(type="nms_rotated", class_agnostic=False)
    key = "iou_thr" if nms.get("iou_thr", None) is not None else "iou_threshold"
    return nms.number(key, Option(float, low=0, high=1))


def _class_names(meta: Mapping[str, Any], given: Sequence[str], count: int) -> list[str]:
    about = meta.get("dataset_meta")
    about = about if isinstance(about, dict) else meta
    names = given or about.get("classes") or about.get("CLASSES") or ()
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        names = [names] if isinstance(names, str) else []
    if len(names) != count or len(set(map(class_key, names))) != count:
        raise InputError(
            f"the model has {count} classes, and {len(set(map(class_key, names)))} different "
            f"names were {'given' if given else 'saved'}. Give --classes a name for each, in order."
        )
    return list(names)


def _settled(values: Mapping[str, Any]) -> Settings:
    """Whatever is still open concerns only training, so any labels will do."""
    own = {key: value for key, value in values.items() if key != "model.name"}
    config = load_config(values["model.name"], [f"{key}={value}" for key, value in own.items()])
    box = Objects(geometry.to_corners(np.array([[256.0, 256, 100, 50, 0]])))
    return resolve(asked_in(config), [Sample("any", box, Path(), size=(512, 512))], Hardware())[0]


def convert_checkpoint(
    tensors: Mapping[str, np.ndarray],
    meta: Mapping[str, Any],
    config: Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
) -> tuple[Run, Weights]:
    """The model in what `read_checkpoint` gives. A `config` takes the place of its own."""
    if config is None:
        if not isinstance(text := meta.get("cfg") or meta.get("config"), str):
            raise InputError("it holds no config. Give --config the file that it was trained with.")
        config = parse_config(text)
    model = Section("model", config.get("model"))
    settings, count, source = _DETECTORS[model.one_of("type", *_DETECTORS)](model)
    pixels, nms_iou = read_preprocessing(config, model), _nms_iou(model.part("test_cfg"))
    model.skip("train_cfg", "pretrained")
    model.refuse_the_rest()
    names = _class_names(meta, classes, count)
    # mmrotate is shown DOTA in tiles, and any other images whole.
    tiled = names[: len(_DOTAS_FIRST_CLASSES)] == _DOTAS_FIRST_CLASSES
    settings |= {
        "model.weights": "mmrotate",
        "model.mean_colour": pixels.in_rgb(pixels.mean),
        "model.nms_iou": nms_iou,
        "data.image_size": pixels.sides[1],
        "data.resize": "tile" if tiled else "fit",
    }
    run = Run(_settled(settings), {}, names, pixels.sizing(tiled), Levels(), [], [], [])

    def source_of(layer: str) -> Source:
        is_first = layer == "backbone/stem1/conv"
        return source(layer)._replace(on_inputs=pixels.first_kernel) if is_first else source(layer)

    wanted = abstract_variables(run.network("float32"))
    return run, Weights(convert_weights(tensors, wanted, source_of), step=0)


def import_model(
    checkpoint: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    classes: Sequence[str] = (),
) -> Imported:
    """Writes mmrotate's Rotated RetinaNet, R3Det or RTMDet-R as a model of rotdet.

    Args:
        checkpoint: A .pth file of mmrotate 0.x or 1.x. Nothing in it is executed.
        out: The .safetensors file to write.
        config: A config file of mmrotate, in place of the config inside the checkpoint.
        classes: The names of its classes, in place of those inside the checkpoint.
    """
    source, path = Path(checkpoint).expanduser(), Path(out).expanduser()
    if path.suffix != ".safetensors":
        raise InputError(f"{path}: a model file's name ends in .safetensors.")
    outputs = Outputs(path.parent, "import", [path.name])
    tensors, meta = read_checkpoint(source)
    try:
        values = None if config is None else read_config(Path(config).expanduser())
        run, weights = convert_checkpoint(tensors, meta, values, classes)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    outputs.write(path.name, model_bytes(run, weights))
    return Imported(path, run)
