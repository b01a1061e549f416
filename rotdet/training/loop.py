"""The training loop: steps, logs, validation and checkpoints."""

import dataclasses
import math
import time
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from rotdet import console
from rotdet.errors import InputError
from rotdet.training.checkpoints import Checkpoints
from rotdet.training.metrics import MetricsLog
from rotdet.training.schedule import Clock, learning_rate
from rotdet.training.state import State
from rotdet.training.step import Metrics, Step, replicate, shard
from rotdet.training.validation import Validation
from rotdet.workdir import Weights, Workdir

_SECONDS_BETWEEN_CHECKPOINTS = 120
_EXIT_SECONDS = 3
_FEW_STEPS = 100


@dataclasses.dataclass
class Loop:
    train: dict[str, Any]  # The config's "train" section.
    step: Step
    clock: Clock
    validation: Validation
    workdir: Workdir
    checkpoints: Checkpoints
    log: MetricsLog
    data_version: str

    def run(self, state: State, batches: Iterable[dict[str, np.ndarray]]) -> None:
        clock, train, devices = self.clock, self.train, jax.local_device_count()
        state, first_step, pending = replicate(state, devices), clock.step, []
        validated = math.floor(clock.done * train["validations"])
        last_log = last_save = time.monotonic()
        with console.progress("Training") as show:
            show(clock.done, "compiling")
            for batch in batches:
                rate = learning_rate(train, clock.done)
                state, metrics = self.step(state, shard(batch, devices), np.float32(rate))
                pending.append(metrics)
                if clock.step == first_step:
                    clock.skip()
                    last_log = time.monotonic()
                # The host stays one step ahead: enough to keep the device busy, and the clock true.
                jax.block_until_ready(pending[-2:-1])
                clock.tick()

                now, every = time.monotonic(), train["checkpoint_every"]
                validate = math.floor(clock.done * train["validations"]) > validated
                overdue = now - last_save > _SECONDS_BETWEEN_CHECKPOINTS
                save = validate or (clock.step % every == 0 if every else overdue)
                if save or clock.step % train["log_every"] == 0:
                    show(clock.done, self._log(pending, rate, last_log))
                    if save:
                        self._save(state, validate)
                        validated = math.floor(clock.done * train["validations"])
                        last_save = time.monotonic()
                    pending, last_log = [], time.monotonic()
                if clock.done >= 1:
                    break
        if clock.minutes and clock.step < min(_FEW_STEPS, clock.steps or math.inf):
            console.say(f"Note: there was time for only {clock.step} steps. Allow more minutes.")

    def _log(self, pending: list[Metrics], rate: float, since: float) -> str:
        """Adds a row of metrics, and returns it in words."""
        row = self._summary(pending)
        speed = len(pending) / (time.monotonic() - since)
        images = speed * self.train["batch_size"]
        self.log.add(row | {"learning_rate": rate, "images_per_second": images})
        left = console.duration(self.clock.seconds_left(speed))
        return f"step {row['step']}  loss {row['loss']:.3f}  {images:.1f} images/s  {left} left"

    def _summary(self, pending: list[Metrics]) -> dict[str, Any]:
        """The mean of the steps since the last row, all of which must be finite."""
        steps = jax.device_get(pending)
        for number, metrics in enumerate(steps, self.clock.step - len(steps) + 1):
            if not np.isfinite(list(metrics.values())).all():
                saved = self.checkpoints.latest()
                kept = f"The checkpoint of step {saved} is intact" if saved else "Nothing was saved"
                raise InputError(
                    f"The loss or its gradient is not finite at step {number}. {kept}. "
                    "Lower train.learning_rate, or check a loss of your own with rotdet.analysis."
                )
        means = {key: float(np.mean([metrics[key] for metrics in steps])) for key in steps[0]}
        return {"step": self.clock.step, "done": self.clock.done, **means}

    def publish(self, state: State, validate: bool) -> None:
        """Writes the model that `Detector` loads, after scoring it if asked."""
        step, variables = self.clock.step, jax.device_get(state.variables)
        if not all(np.isfinite(value).all() for value in variables.values()):
            raise InputError(
                f"The weights are not finite at step {step}. Lower train.learning_rate."
            )
        if validate:
            scores = self.validation(jax.device_put(variables))
            self.log.add({"step": step, "validation": scores})
            figures = "  ".join(f"{name} {100 * value:.1f}" for name, value in scores.items())
            console.say(f"Step {step}, validation: {figures}")
            self.validation.draw(self.workdir, self.log.rows)
        self.workdir.write_weights(Weights(variables, step, self.validation.min_score))

    def _save(self, state: State, validate: bool) -> None:
        start, clock = time.monotonic(), self.clock
        # The checkpoint goes last: once it says that the run is done, all else is in place.
        self.publish(state, validate)
        self.checkpoints.save(clock.step, state, {"done": clock.done, "data": self.data_version})
        if validate:
            clock.reserve = time.monotonic() - start + _EXIT_SECONDS
        clock.skip()
