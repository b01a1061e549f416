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
from rotdet.settings.schema import TrainSettings
from rotdet.training import hosts, stopping
from rotdet.training.schedule import Clock, average_rate, learning_rate
from rotdet.training.state import Metrics, State
from rotdet.training.step import Controls, Step, replicate
from rotdet.training.validation import Validation
from rotdet.workdir.checkpoints import Position
from rotdet.workdir.writer import Writer

_EXIT_SECONDS = 3


class _Votes(NamedTuple):
    """What depends on a host's own clock and signals. The largest among the hosts holds."""

    done: float = 0
    saves: float = 0  # How many there should have been by now, as the first host sees it.
    signal: float = 0


class _Unlogged:
    """The steps since the last row of metrics."""

    def __init__(self) -> None:
        self.metrics: list[Metrics] = []
        self.start, self.waited = time.monotonic(), 0.0


@dataclasses.dataclass
class Loop:
    train: TrainSettings
    step: Step
    clock: Clock
    validation: Validation
    writer: Writer | None  # The first host's.
    position: Position

    def run(self, state: State, batches: Iterator[Any]) -> None:
        clock, train = self.clock, self.train
        validated = math.floor(clock.done * train.validations)
        # Rows are written a step late: waiting for the one that is running would idle the device.
        lag = min(1, train.log_every - 1)
        self._unlogged, self._saves = _Unlogged(), 0
        # The first batch waits for the data to be prepared, which a signal may still cut short.
        batches = itertools.chain([next(batches)], batches)
        steps = contextlib.closing(self._steps(state, batches))
        with console.progress("Training") as show, steps as taken:
            show(clock.done, "compiling")
            for latest, agreed in taken:
                finished, every = clock.done >= 1, train.checkpoint_every
                stop = 0 if finished else int(agreed.signal)
                due = math.floor(clock.done * train.validations)
                validate = due > validated and not stop
                save = clock.step % every == 0 if every else agreed.saves > self._saves
                if save or validate or stop:
                    show(clock.done, self._log())
                    self._save(latest, validate, checkpoint=save, last=finished or bool(stop))
                    validated = due
                elif (clock.step - lag) % train.log_every == 0:
                    show(clock.done, self._log(leave=lag))
                if stop:
                    console.say(f"Saved at step {clock.step}. The same command resumes the run.")
                    stopping.obey(stop)

    def _steps(self, state: State, batches: Iterator[Any]) -> Generator[tuple[State, _Votes]]:
        """The state after each step, which may still be running, and what the hosts agree on."""
        clock, devices, first = self.clock, jax.local_device_count(), self.clock.step
        state, own = replicate(state, devices), _Votes()
        counted: Any = own
        with stopping.deferred_signals() as received, contextlib.ExitStack() as profile:
            while clock.done < 1:
                self._switch_profile(profile)
                asked = time.monotonic()
                batch = next(batches)
                self._unlogged.waited += time.monotonic() - asked
                self._rate = learning_rate(self.train, clock.done)
                share = np.float32(average_rate(self.train, clock.step))
                votes = np.array([own] * devices, np.float32)
                controls = Controls(np.float32(self._rate), share, votes)
                earlier, (state, metrics, counted) = counted, self.step(state, batch, controls)
                if clock.step == first:
                    clock.skip()
                    self._unlogged = _Unlogged()
                self._unlogged.metrics.append(metrics)
                # The host stays one step ahead: enough to keep the device busy, and the clock true.
                agreed = _Votes(*np.asarray(earlier).tolist())
                overdue = self.writer is not None and self.writer.budget.is_due()
                own = _Votes(clock.by_time(), self._saves + overdue, received())
                agreed = own if jax.process_count() == 1 else agreed
                clock.tick(agreed.done)
                yield state, agreed

    def _switch_profile(self, profile: contextlib.ExitStack) -> None:
        if self.writer and self.train.profile:
            first, last = self.train.profile
            if self.clock.step + 1 == first:
                profile.enter_context(jax.profiler.trace(str(self.writer.workdir.tensorboard)))
            elif self.clock.step == last:
                jax.block_until_ready(self._unlogged.metrics)
                profile.close()

    def _log(self, leave: int = 0) -> str:
        """Adds a row of metrics, all of which must be finite, and returns it in words."""
        unlogged, last = self._unlogged, self.clock.step - leave
        taken = len(unlogged.metrics) - leave
        steps = jax.device_get(unlogged.metrics[:taken])
        for number, metrics in enumerate(steps, last - taken + 1):
            if not np.isfinite(list(metrics.values())).all():
                kept = self._with_writer(Writer.what_is_kept)
                raise InputError(
                    f"The loss or its gradient is not finite at step {number}. {kept}. "
                    "Lower train.learning_rate, or check a loss of your own with rotdet.analysis."
                )
        if not steps:
            return "first step"
        seconds = time.monotonic() - unlogged.start
        row = {key: float(np.mean([metrics[key] for metrics in steps])) for key in steps[0]}
        images = taken * self.train.batch_size / seconds
        row |= {"images_per_second": images, "input_wait": unlogged.waited / seconds}
        if self.writer:
            self.writer.add(
                {"step": last, "done": self.clock.done, **row, "learning_rate": self._rate}
            )
        self._unlogged = _Unlogged()
        self._unlogged.metrics = unlogged.metrics[taken:]
        left = console.duration(self.clock.seconds_left(taken / seconds))
        return f"step {last}  loss {row['loss']:.3f}  {images:.1f} images/s  {left} left"

    def _with_writer(self, work: Callable[[Writer], Any]) -> Any:
        return hosts.from_leader(lambda: self.writer and work(self.writer))

    def _validate(self, state: State) -> None:
        result, step = self.validation(state.for_prediction), self.clock.step
        self.position = dataclasses.replace(self.position, min_score=result.min_score)
        if (score := result.scores["AP50:95"]) >= self.position.best_score:
            self.position = dataclasses.replace(self.position, best_step=step, best_score=score)
        figures = "  ".join(f"{name} {100 * value:.1f}" for name, value in result.scores.items())
        console.say(f"Step {step}, validation: {figures}")
        if self.writer:
            self.writer.add_validation(step, result.scores, self.validation.picture(result))

    def _save(self, state: State, validate: bool, checkpoint: bool, last: bool) -> None:
        start, clock = time.monotonic(), self.clock
        state = jax.tree.map(np.array, state)  # A copy, since the next step reuses its memory.
        self.position = dataclasses.replace(self.position, step=clock.step, done=clock.done)
        if validate:
            self._validate(state)
        how = {"checkpoint": checkpoint or last, "wait": last}
        self._with_writer(lambda writer: writer.save(state, self.position, **how))
        if validate:
            clock.reserve = time.monotonic() - start + _EXIT_SECONDS
        clock.skip()
        self._unlogged, self._saves = _Unlogged(), self._saves + 1
