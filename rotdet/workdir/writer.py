"""All that a run writes while it trains. Only the first host has a `Writer`."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from PIL import Image

from rotdet.errors import InputError
from rotdet.plots.curves import plot_training
from rotdet.workdir.card import model_card
from rotdet.workdir.checkpoints import Checkpoints, Position
from rotdet.workdir.folder import Weights, Workdir, write_whole
from rotdet.workdir.metrics import MetricsLog
from rotdet.workdir.run import Run

_LEAST_SECONDS_APART = 120
_SHARE_OF_TIME = 0.015
_BYTES_PER_SECOND = 1.8e9 / 3600  # Google Drive counts even deleted files against its quota.


class Budget:
    """Spaces checkpoints so that saving takes under 2% of the time and under 2 GB an hour."""

    def __init__(self, checkpoint_bytes: int) -> None:
        self._start = self._last = time.monotonic()
        self._next_bytes, self._next_seconds = checkpoint_bytes, 0.0
        self._bytes, self._seconds = 0, 0.0

    def spend(self, size: int, seconds: float, checkpoint: bool) -> None:
        self._bytes, self._seconds = self._bytes + size, self._seconds + seconds
        if checkpoint:
            self._last, self._next_bytes, self._next_seconds = time.monotonic(), size, seconds

    def allows(self) -> bool:
        elapsed = time.monotonic() - self._start
        in_time = self._seconds + self._next_seconds <= _SHARE_OF_TIME * elapsed
        return in_time and self._bytes + self._next_bytes <= _BYTES_PER_SECOND * elapsed

    def is_due(self) -> bool:
        return time.monotonic() - self._last > _LEAST_SECONDS_APART and self.allows()


def _size(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


class Writer:
    def __init__(
        self,
        workdir: Workdir,
        run: Run,
        checkpoints: Checkpoints,
        check_claim: Callable[[], None],
        state: Any,
        step: int,
        model_step: int,
    ) -> None:
        """The run is at `state` and `step`. `model_step` is that of the saved model, or 0."""
        self.workdir, self.model_step = workdir, model_step
        self._run, self._checkpoints, self._check_claim = run, checkpoints, check_claim
        self.budget = Budget(_size(state) + _size(state.variables))
        with self._writing():
            self.log = MetricsLog(workdir, step)

    def what_is_kept(self) -> str:
        with contextlib.suppress(OSError, ValueError):  # A failed save leaves the one before.
            self._checkpoints.wait()
        step = self._checkpoints.latest()
        return f"The checkpoint of step {step} is intact" if step else "Nothing was saved"

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise InputError(
                f"{self.workdir.path}: could not be written ({str(error)[:300]}). "
                f"{self.what_is_kept()}. If the disk is full, free some space. "
                "The same command then resumes."
            ) from error

    def add(self, row: dict[str, Any]) -> None:
        with self._writing():
            self.log.add(row)

    def add_validation(self, step: int, scores: dict[str, float], picture: Image.Image) -> None:
        self._check_claim()
        with self._writing():
            self.log.add({"step": step, "validation": scores})
            self.log.add_picture(step, picture)
            picture.save(drawn := io.BytesIO(), "png", compress_level=1)
            plot_training(self.log.rows).savefig(plot := io.BytesIO(), format="png")
            write_whole(self.workdir.card_file, model_card(self._run, self.log.rows).encode())
            with contextlib.suppress(PermissionError):  # On Windows, while a viewer has one open.
                write_whole(self.workdir.predictions_picture, drawn.getvalue())
                write_whole(self.workdir.loss_plot, plot.getvalue())

    def write_model(self, state: Any, position: Position) -> int:
        """Writes the model that `Detector` loads, and returns the bytes written."""
        # A run that has fallen back to an earlier checkpoint must first catch up with its model.
        if position.step < self.model_step and position.done < 1:
            return 0
        weights = Weights(state.for_prediction, position.step, position.min_score)
        with self._writing():
            self.log.upload()
            best = position.best_step == position.step
            return self.workdir.write_weights(self._run, weights, best)

    def save(self, state: Any, position: Position, *, checkpoint: bool, wait: bool) -> None:
        """Writes the model, and a checkpoint if one is wanted, is the first, or is affordable."""
        if not all(np.isfinite(value).all() for value in state.variables.values()):
            raise InputError(
                f"The weights are not finite at step {position.step}. {self.what_is_kept()}. "
                "Lower train.learning_rate."
            )
        self._check_claim()
        start, first = time.monotonic(), not self._checkpoints.latest()
        checkpoint = checkpoint or first or self.budget.allows()
        with self._writing():
            if checkpoint:
                self.log.upload()
                self._checkpoints.save(state, position)
            # So a model never stands without a checkpoint, unless someone has deleted that.
            if wait or first:
                self._checkpoints.wait()
        size = self.write_model(state, position) + (_size(state) if checkpoint else 0)
        self.budget.spend(size, time.monotonic() - start, checkpoint)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # A full disk has been reported already.
            self.log.close()
