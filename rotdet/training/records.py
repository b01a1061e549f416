"""All that a run writes while it trains. Only the first host has one of these."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from rotdet.analysis.reports import plot_training
from rotdet.errors import InputError
from rotdet.training.checkpoints import Checkpoints, Position
from rotdet.training.metrics import MetricsLog
from rotdet.training.state import State
from rotdet.workdir import Weights, Workdir, write_whole


class Records:
    def __init__(
        self, workdir: Workdir, checkpoints: Checkpoints, step: int, check_claim: Callable[[], None]
    ) -> None:
        self.workdir, self._checkpoints, self._check_claim = workdir, checkpoints, check_claim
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
            picture.save(sheet := io.BytesIO(), "png", compress_level=1)
            plot_training(self.log.rows).savefig(plot := io.BytesIO(), format="png")
            write_whole(self.workdir.predictions_picture, sheet.getvalue())
            write_whole(self.workdir.loss_plot, plot.getvalue())

    def publish(self, state: State, position: Position) -> None:
        """Writes the model that `Detector` loads."""
        if not all(np.isfinite(value).all() for value in state.variables.values()):
            raise InputError(
                f"The weights are not finite at step {position.step}. {self.what_is_kept()}. "
                "Lower train.learning_rate."
            )
        self._check_claim()
        weights = Weights(state.for_prediction, position.step, position.min_score)
        with self._writing():
            self.workdir.write_weights(weights, best=position.best_step == position.step)
            self.log.upload()

    def save(self, state: State, position: Position, wait: bool) -> None:
        # The checkpoint goes last: once it says that the run is done, all else is in place.
        self.publish(state, position)
        with self._writing():
            self._checkpoints.save(state, position)
            if wait:
                self._checkpoints.wait()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # A full disk has been reported already.
            self.log.close()
