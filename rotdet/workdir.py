"""The files of a run. Opening a workdir executes nothing from it."""

import dataclasses
import importlib.metadata
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from rotdet import buckets
from rotdet.errors import InputError
from rotdet.files import replacing
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing
from rotdet.migration import upgraded

FORMAT_VERSION = 2
_LIBRARIES = ("rotdet", "jax", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


@dataclasses.dataclass(frozen=True)
class Run:
    """What a run settled before its first step."""

    config: dict[str, Any]  # Resolved: nothing in it is left to be chosen.
    requested: dict[str, Any]  # As the user gave it.
    classes: list[str]
    sizing: Sizing
    levels: Levels
    held_out: list[str]  # The names of the training images kept back for validation.
    validated_on: list[str]  # The `Sample.identity` of each image that chooses the score cut-off.
    format_version: int = FORMAT_VERSION

    @property
    def nms_iou(self) -> float:
        return self.config["model"]["nms_iou"]

    def network(self, dtype: str | None = None) -> Any:
        from rotdet.detectors.assembly import build_detector

        model = self.config["model"] | ({"dtype": dtype} if dtype else {})
        return build_detector(model, self.config["loss"], len(self.classes))

    def trained_on(self, dataset: Any) -> set[Any]:
        """The samples of `dataset` that this model has learned from."""
        samples = dataset.samples
        if set(self.validated_on).isdisjoint(sample.identity for sample in samples):
            return set()
        names = self.config["data"]["train_split"], "train", "trainval", "all", "unlisted"
        split = next(n for n in names if n in dataset.lists | dataset.splits)
        return {sample for sample in dataset.split(split) if sample.name not in self.held_out}

    def tuned_on(self, dataset: Any) -> set[Any]:
        """The samples of `dataset` on which this model's score cut-off was chosen."""
        return {sample for sample in dataset.samples if sample.identity in self.validated_on}


@dataclasses.dataclass(frozen=True)
class Weights:
    variables: Mapping[str, np.ndarray]  # Flax's variables, with paths joined by "/".
    step: int
    min_score: float | None = None  # The cut-off with the best Hmean on validation data.


def write_whole(path: epath.Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = epath.Path(path).expanduser()
        self.run_file = self.path / "run.json"
        self.config_file = self.path / "config.json"
        self.weights_file = self.path / "model.safetensors"
        self.best_weights_file = self.path / "best.safetensors"
        self.metrics_file = self.path / "metrics.jsonl"
        self.loss_plot = self.path / "loss.png"
        self.predictions_picture = self.path / "predictions.png"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"

    @classmethod
    def of_model(cls, model: str | os.PathLike[str]) -> "Workdir":
        """`model` is a workdir, or a weights file in one."""
        path = epath.Path(model).expanduser()
        is_weights = path.suffix == ".safetensors" and not path.is_dir()
        return cls(path.parent if is_weights else path)

    def files(self) -> list[epath.Path]:
        return [path for path in vars(self).values() if path != self.path]

    def write_run(self, run: Run) -> None:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        record = {"versions": versions, **dataclasses.asdict(run)}
        # run.json first: it marks the folder as rotdet's, and config.json is a copy for people.
        for path, content in ((self.run_file, record), (self.config_file, run.config)):
            write_whole(path, f"{json.dumps(content, indent=2)}\n".encode())

    def read_run(self) -> Run:
        if not self.run_file.is_file():
            raise InputError(f"{self.path}: has no run.json. Give the --workdir of a training run.")
        try:
            record = json.loads(self.run_file.read_bytes())
            version = record["format_version"]
            if version <= FORMAT_VERSION:
                record = upgraded(record)
                fields = {field.name: record[field.name] for field in dataclasses.fields(Run)}
                fields |= {
                    "sizing": Sizing(**record["sizing"]),
                    "levels": Levels(**record["levels"]),
                }
                return Run(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.run_file}: is damaged or not rotdet's ({error!r}).") from None
        raise InputError(f"{self.path}: has the newer format {version}. Upgrade rotdet to open it.")

    def write_weights(self, weights: Weights, best: bool = False) -> None:
        metadata = {"step": str(weights.step), "min_score": json.dumps(weights.min_score)}
        arrays = {name: np.ascontiguousarray(value) for name, value in weights.variables.items()}
        content = safetensors.numpy.save(arrays, metadata)
        for path in (self.weights_file, self.best_weights_file)[: 1 + best]:
            write_whole(path, content)

    def read_weights(self, path: epath.Path | None = None) -> Weights:
        path = path or self.weights_file
        if not path.is_file():
            raise InputError(f"{path}: is missing. Run the training command to finish.")
        try:
            with buckets.local_copy(path) as local, safetensors.safe_open(local, "numpy") as stored:
                names, metadata = stored.keys(), stored.metadata()
                variables = {name: stored.get_tensor(name) for name in names}
            return Weights(variables, int(metadata["step"]), json.loads(metadata["min_score"]))
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            fix = f"Without {self.weights_file.name}, the training command writes that anew"
            raise InputError(f"{path}: is damaged or not rotdet's ({error}). {fix}.") from None


def open_model(model: str | os.PathLike[str]) -> tuple[Run, Weights]:
    """The latest weights of a workdir, or those of a file in one, such as best.safetensors."""
    workdir, path = Workdir.of_model(model), epath.Path(model).expanduser()
    return workdir.read_run(), workdir.read_weights(None if path == workdir.path else path)
