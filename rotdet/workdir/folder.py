"""Where a run's files are, and how its record and its model are read and written."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from rotdet import buckets, hub, locking
from rotdet.errors import InputError
from rotdet.files import drafts_of, replacing
from rotdet.settings.schema import nested
from rotdet.workdir import migration
from rotdet.workdir.run import Run


@dataclasses.dataclass(frozen=True)
class Weights:
    variables: Mapping[str, np.ndarray]  # Flax's variables, with paths joined by "/".
    step: int
    min_score: float | None = None  # The cut-off with the best Hmean on validation data.


def write_whole(path: epath.Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def model_bytes(run: Run, weights: Weights) -> bytes:
    """A safetensors file that describes itself, and so predicts alone."""
    metadata = {"step": str(weights.step), "min_score": json.dumps(weights.min_score)}
    arrays = {name: np.ascontiguousarray(value) for name, value in weights.variables.items()}
    return safetensors.numpy.save(arrays, metadata | {"rotdet": run.for_sharing().as_json()})


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = epath.Path(path).expanduser()
        self.run_file = self.path / "run.json"
        self.config_file = self.path / "config.json"
        self.weights_file = self.path / "model.safetensors"
        self.best_weights_file = self.path / "best.safetensors"
        self.card_file = self.path / "model_card.md"
        self.metrics_file = self.path / "metrics.jsonl"
        self.loss_plot = self.path / "loss.png"
        self.predictions_picture = self.path / "predictions.png"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Callable[[], None]]:
        """Holds the workdir against other runs, and yields a check to make before each write."""
        files = [path for path in vars(self).values() if path != self.path]
        if self.path.is_file():
            raise InputError(f"{self.path}: is a file. Give a folder as the workdir.")
        if not self.run_file.exists() and (taken := [path for path in files if path.exists()]):
            raise InputError(f"{taken[0]}: would be overwritten. Choose a new --workdir.")
        with locking.held(self.path) as check:
            for path in () if buckets.is_remote(self.path) else files:
                for draft in drafts_of(Path(path)):
                    draft.unlink()
            yield check

    def has_model(self) -> bool:
        return self.weights_file.exists() or self.best_weights_file.exists()

    def has_checkpoint(self) -> bool:
        steps = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        return any(path.name.isdigit() for path in steps)

    def write_run(self, run: Run) -> None:
        # run.json first: it marks the folder as rotdet's, and config.json is a copy for people.
        write_whole(self.run_file, run.as_json().encode())
        config = json.dumps(nested(run.settings.values()), indent=2)
        write_whole(self.config_file, f"{config}\n".encode())

    def read_run(self) -> Run:
        if not self.run_file.is_file():
            raise InputError(f"{self.path}: has no run.json. Give the --workdir of a training run.")
        return Run.from_json(self.run_file.read_bytes(), self.run_file)

    def read_metrics(self) -> list[dict]:
        """Its rows, without a last one that a killed run left unfinished."""
        path = self.metrics_file
        try:
            rows = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
            return [row for row in map(json.loads, rows) if row["step"] > 0]
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{path}: is damaged. Restore it, or delete it.") from None

    def write_weights(self, run: Run, weights: Weights, best: bool = False) -> int:
        """Returns how many bytes that took."""
        content = model_bytes(run, weights)
        paths = [self.weights_file, self.best_weights_file] if best else [self.weights_file]
        for path in paths:
            write_whole(path, content)
        return len(paths) * len(content)


def _read_weights(path: epath.Path) -> tuple[Weights, str | None]:
    try:
        with buckets.local_copy(path) as local, safetensors.safe_open(local, "numpy") as stored:
            names, metadata = stored.keys(), stored.metadata()
            variables = {name: stored.get_tensor(name) for name in names}
        weights = Weights(variables, int(metadata["step"]), json.loads(metadata["min_score"]))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path}: is damaged or not rotdet's. If it is a run's model.safetensors, delete it: "
            "the training command then writes it anew."
        ) from None
    return weights, metadata.get("rotdet")


def _require_fit(run: Run, weights: Weights, path: epath.Path) -> None:
    from rotdet.settings.building import abstract_variables  # It imports JAX.

    wanted = {name: value.shape for name, value in abstract_variables(run.network()).items()}
    found = {name: value.shape for name, value in weights.variables.items()}
    if found != wanted or not migration.may_have_bare_weights(run.first_format):
        raise InputError(
            f"{path}: is not the model that the run.json beside it describes. "
            "Put it back with its own run.json."
        )


def open_model(model: str | os.PathLike[str]) -> tuple[Run, Weights]:
    """The latest model of a workdir, the one in a .safetensors file, or that of hf:OWNER/NAME."""
    if isinstance(model, str) and model.startswith(hub.PREFIX):
        advice = "Check the name, and for a private model log in with `hf auth login`."
        model = hub.download(model.removeprefix(hub.PREFIX), advice, latest=True)
    path = epath.Path(model).expanduser()
    if path.is_dir() or not (path.suffix == ".safetensors" or path.is_file()):
        if not (workdir := Workdir(path)).weights_file.is_file():
            workdir.read_run()
            raise InputError(f"{workdir.weights_file}: is missing. Run the training command again.")
        path = workdir.weights_file
    elif not path.is_file():
        raise InputError(f"{path}: no such file.")
    weights, description = _read_weights(path)
    if description:
        return Run.from_json(description, path), weights
    run = Workdir(path.parent).read_run()
    _require_fit(run, weights, path)
    return run, weights
