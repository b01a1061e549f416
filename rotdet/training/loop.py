"""The training loop: steps, logs, validation and checkpoints. Every host runs it in step."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rotdet import console
from rotdet.errors import InputError
from rotdet.training import hosts, stopping
from rotdet.training.checkpoints import Position
from rotdet.training.records import Records
from rotdet.training.schedule import Clock, average_rate, learning_rate
from rotdet.training.state import State
from rotdet.training.step import Controls, Metrics, Step, replicate
from rotdet.training.validation import Validation

_SECONDS_BETWEEN_CHECKPOINTS = 120
_EXIT_SECONDS = 3
_FEW_STEPS = 100


class _Votes(NamedTuple):
    """What depends on a host's own clock and signals. The largest among the hosts holds."""

    done: float = 0
    saves: float = 0  # How many there should have been by now.
    signal: float = 0


class _Stretch:
    """The steps since the last row of metrics."""

    def __init__(self) -> None:
        self.metrics: list[Metrics] = []
        self.start, self.waited = time.monotonic(), 0.0


@dataclasses.dataclass
class Loop:
    train: dict[str, Any]  # The config's "train" section.
    step: Step
    clock: Clock
    validation: Validation
    records: Records | None  # The first host's.
    position: Position

    def run(self, state: State, batches: Iterator[Any]) -> None:
        clock, train = self.clock, self.train
        validated = math.floor(clock.done * train["validations"])
        # Rows are written a step late: waiting for the one that is running would idle the device.
        lag = min(1, train["log_every"] - 1)
        self._stretch, self._saves, self._last_save = _Stretch(), 0, time.monotonic()
        # The first batch waits for the data to be prepared, which a signal may still cut short.
        batches = itertools.chain([next(batches)], batches)
        steps = contextlib.closing(self._steps(state, batches))
        with console.progress("Training") as show, steps as taken:
            show(clock.done, "compiling")
            for latest, agreed in taken:
                finished, every = clock.done >= 1, train["checkpoint_every"]
                stop = 0 if finished else int(agreed.signal)
                due = math.floor(clock.done * train["validations"])
                validate = due > validated and not stop
                save = clock.step % every == 0 if every else agreed.saves > self._saves
                if save or validate or stop:
                    show(clock.done, self._log())
                    self._save(latest, validate, wait=finished or bool(stop))
                    validated = due
                elif (clock.step - lag) % train["log_every"] == 0:
                    show(clock.done, self._log(leave=lag))
                if stop:
                    console.say(f"Saved at step {clock.step}. The same command resumes the run.")
                    stopping.obey(stop)
        if clock.minutes and clock.step < min(_FEW_STEPS, clock.steps or math.inf):
            console.say(f"Note: there was time for only {clock.step} steps. Allow more minutes.")

    def _steps(
        self, state: State, batches: Iterator[Any]
    ) -> Generator[tuple[State, _Votes], None, None]:
        """The state after each step, which may still be running, and what the hosts agree on."""
        clock, devices, first = self.clock, jax.local_device_count(), self.clock.step
        state, own = replicate(state, devices), _Votes()
        counted: Any = own
        with stopping.deferred_signals() as received, contextlib.ExitStack() as profile:
            while clock.done < 1:
                self._switch_profile(profile)
                asked = time.monotonic()
                batch = next(batches)
                self._stretch.waited += time.monotonic() - asked
                self._rate = learning_rate(self.train, clock.done)
                share = np.float32(average_rate(self.train, clock.step))
                votes = np.array([own] * devices, np.float32)
                controls = Controls(np.float32(self._rate), share, votes)
                earlier, (state, metrics, counted) = counted, self.step(state, batch, controls)
                if clock.step == first:
                    clock.skip()
                    self._stretch = _Stretch()
                self._stretch.metrics.append(metrics)
                # The host stays one step ahead: enough to keep the device busy, and the clock true.
                agreed = _Votes(*np.asarray(earlier).tolist())
                overdue = time.monotonic() - self._last_save > _SECONDS_BETWEEN_CHECKPOINTS
                own = _Votes(clock.by_time(), self._saves + overdue, received())
                agreed = own if jax.process_count() == 1 else agreed
                clock.tick(agreed.done)
                yield state, agreed

    def _switch_profile(self, profile: contextlib.ExitStack) -> None:
        if self.records and self.train["profile"]:
            first, last = self.train["profile"]
            if self.clock.step + 1 == first:
                profile.enter_context(jax.profiler.trace(str(self.records.workdir.tensorboard)))
            elif self.clock.step == last:
                jax.block_until_ready(self._stretch.metrics)
                profile.close()

    def _log(self, leave: int = 0) -> str:
        """Adds a row of metrics, all of which must be finite, and returns it in words."""
        stretch, last = self._stretch, self.clock.step - leave
        taken = len(stretch.metrics) - leave
        steps = jax.device_get(stretch.metrics[:taken])
        for number, metrics in enumerate(steps, last - taken + 1):
            if not np.isfinite(list(metrics.values())).all():
                kept = self._with_records(Records.what_is_kept)
                raise InputError(
                    f"The loss or its gradient is not finite at step {number}. {kept}. "
                    "Lower train.learning_rate, or check a loss of your own with rotdet.analysis."
                )
        if not steps:
            return "first step"
        seconds = time.monotonic() - stretch.start
        row = {key: float(np.mean([metrics[key] for metrics in steps])) for key in steps[0]}
        images = taken * self.train["batch_size"] / seconds
        row |= {"images_per_second": images, "input_wait": stretch.waited / seconds}
        if self.records:
            self.records.add(
                {"step": last, "done": self.clock.done, **row, "learning_rate": self._rate}
            )
        self._stretch = _Stretch()
        self._stretch.metrics = stretch.metrics[taken:]
        left = console.duration(self.clock.seconds_left(taken / seconds))
        return f"step {last}  loss {row['loss']:.3f}  {images:.1f} images/s  {left} left"

    def _with_records(self, work: Callable[[Records], Any]) -> Any:
        return hosts.from_leader(lambda: self.records and work(self.records))

    def publish_again(self, state: State) -> None:
        """Restores the model file of a finished run."""
        self._validate(state)
        self._with_records(lambda records: records.publish(state, self.position))

    def _validate(self, state: State) -> None:
        verdict, step = self.validation(state.for_prediction), self.clock.step
        self.position = dataclasses.replace(self.position, min_score=verdict.min_score)
        if (score := verdict.scores["AP50:95"]) >= self.position.best_score:
            self.position = dataclasses.replace(self.position, best_step=step, best_score=score)
        figures = "  ".join(f"{name} {100 * value:.1f}" for name, value in verdict.scores.items())
        console.say(f"Step {step}, validation: {figures}")
        if self.records:
            self.records.add_validation(step, verdict.scores, self.validation.picture(verdict))

    def _save(self, state: State, validate: bool, wait: bool) -> None:
        start, clock = time.monotonic(), self.clock
        state = jax.tree.map(np.array, state)  # A copy, since the next step reuses its memory.
        self.position = dataclasses.replace(self.position, step=clock.step, done=clock.done)
        if validate:
            self._validate(state)
        self._with_records(lambda records: records.save(state, self.position, wait))
        if validate:
            clock.reserve = time.monotonic() - start + _EXIT_SECONDS
        clock.skip()
        self._stretch, self._saves, self._last_save = _Stretch(), self._saves + 1, time.monotonic()
