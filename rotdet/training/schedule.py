"""How far a run has come, by steps or by the clock, and its learning rate there."""

import dataclasses
import math
import time

from rotdet.settings.schema import TrainSettings

_DECAYS = {
    "cosine": lambda done: 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2,
    "step": lambda done: 1.0 if done < 12 / 13 else 0.1,
}


def learning_rate(train: TrainSettings, done: float) -> float:
    """The rate when the fraction `done` of the run has passed."""
    warm = min(1.0, 0.02 + done / train.warmup) if train.warmup else 1.0
    return train.learning_rate * warm * _DECAYS[train.schedule](done)


def average_rate(train: TrainSettings, step: int) -> float:
    """Makes the moving average span the share `train.average` of the steps so far."""
    return 1 / (1 + train.average * step)


@dataclasses.dataclass
class Clock:
    """The fraction of a run that is done. With steps and minutes, whichever ends first."""

    steps: int  # 0 for no limit.
    minutes: float  # Likewise.
    started: float  # `time.monotonic()` at the command's start.
    step: int = 0
    done: float = 0.0
    reserve: float = 0.0  # Seconds to leave for the last validation and save.

    def __post_init__(self) -> None:
        # A resumed run has the share of the time that its schedule has left.
        self._deadline = self.started + 60 * (self.minutes or math.inf) * max(1 - self.done, 1e-9)
        self._last, self._timed = time.monotonic(), self.done
        self.reserve = self.reserve or min(10.0, 6 * self.minutes)

    def skip(self) -> None:
        """Keeps a pause, such as compiling, from using up one stretch of the schedule."""
        self._last = time.monotonic()

    def by_time(self) -> float:
        """The fraction done by this host's clock."""
        now, before = time.monotonic(), max(self._timed, self.done)
        available = max(self._deadline - self.reserve - self._last, 1e-9)
        self._timed = min(1.0, before + (1 - before) * (now - self._last) / available)
        self._last = now
        return self._timed

    def tick(self, by_time: float) -> None:
        """Counts a step. `by_time` is the same on all hosts, and so is `done`."""
        self.step += 1
        self.done = min(1.0, max(self.done, by_time, self.step / (self.steps or math.inf)))

    def seconds_left(self, steps_per_second: float) -> float:
        by_steps = ((self.steps or math.inf) - self.step) / steps_per_second
        return max(0.0, min(by_steps, self._deadline - time.monotonic()))
