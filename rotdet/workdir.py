"""The files of a run. Opening a workdir executes nothing from it."""

import dataclasses
import importlib.metadata
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rotdet.data.pixels import Levels
from rotdet.data.tiling import Sizing
from rotdet.errors import InputError
from rotdet.files import replacing

FORMAT_VERSION = 1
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


@dataclasses.dataclass(frozen=True)
class Weights:
    variables: Mapping[str, np.ndarray]  # Flax's variables, with paths joined by "/".
    step: int
    min_score: float | None = None  # The cut-off with the best Hmean on validation data.


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.run_file = self.path / "run.json"
        self.config_file = self.path / "config.json"
        self.weights_file = self.path / "model.safetensors"
        self.metrics_file = self.path / "metrics.jsonl"
        self.loss_plot = self.path / "loss.png"
        self.predictions_picture = self.path / "predictions.png"
        self.checkpoints = self.path / "checkpoints"

    def files(self) -> list[Path]:
        return [path for path in vars(self).values() if path != self.path]

    def write_run(self, run: Run) -> None:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        record = {"format_version": FORMAT_VERSION, "versions": versions, **dataclasses.asdict(run)}
        # run.json first: it marks the folder as rotdet's, and config.json is a copy for people.
        for path, content in ((self.run_file, record), (self.config_file, run.config)):
            with replacing(path) as draft:
                draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

    def read_run(self) -> Run:
        if not self.run_file.is_file():
            raise InputError(f"{self.path}: has no run.json. Give the --workdir of a training run.")
        try:
            record = json.loads(self.run_file.read_bytes())
            version = record["format_version"]
            if version <= FORMAT_VERSION:
                fields = {field.name: record[field.name] for field in dataclasses.fields(Run)}
                fields |= {
                    "sizing": Sizing(**record["sizing"]),
                    "levels": Levels(**record["levels"]),
                }
                return Run(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.run_file}: is damaged or not rotdet's ({error!r}).") from None
        raise InputError(f"{self.path}: has the newer format {version}. Upgrade rotdet to open it.")

    def write_weights(self, weights: Weights) -> None:
        metadata = {"step": str(weights.step), "min_score": json.dumps(weights.min_score)}
        arrays = {name: np.ascontiguousarray(value) for name, value in weights.variables.items()}
        with replacing(self.weights_file) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, metadata))

    def read_weights(self) -> Weights:
        if not self.weights_file.is_file():
            raise InputError(
                f"{self.weights_file}: is missing. Run the training command to finish."
            )
        try:
            with safetensors.safe_open(self.weights_file, "numpy") as stored:
                names, metadata = stored.keys(), stored.metadata()
                variables = {name: stored.get_tensor(name) for name in names}
        except safetensors.SafetensorError as error:
            fix = "Delete it and run the training command again to restore it"
            raise InputError(f"{self.weights_file}: is damaged ({error}). {fix}.") from None
        return Weights(variables, int(metadata["step"]), json.loads(metadata["min_score"]))
