"""Assembles a training run from its config. `launch.py` and `rotdet train` both call `train`."""

import contextlib
import dataclasses
import functools
import os
import time
from typing import Any

import flax.linen as nn
import jax
import optax
from ml_collections import ConfigDict

from rotdet import console
from rotdet.compilation import use_compilation_cache
from rotdet.data.records import Dataset
from rotdet.detectors.assembly import build_detector
from rotdet.errors import InputError
from rotdet.labels.reading import read_dataset
from rotdet.labels.summary import say_problems
from rotdet.pipeline.augment import Augmentation
from rotdet.pipeline.builder import fingerprint
from rotdet.training import fine_tuning, hosts, planning, resuming
from rotdet.training.checkpoints import Checkpoints, Position
from rotdet.training.config import checked_settings
from rotdet.training.feeding import device_batches
from rotdet.training.loop import Loop
from rotdet.training.records import Records
from rotdet.training.schedule import Clock
from rotdet.training.state import State, abstract_state, initial_state, make_optimiser
from rotdet.training.step import make_step
from rotdet.training.validation import Validation
from rotdet.workdir import Run, Workdir


@dataclasses.dataclass
class _Parts:
    """What each host builds for itself, once the run is settled."""

    split: planning.Split
    data_version: str
    schedule: dict[str, Any]
    network: nn.Module
    optimiser: optax.GradientTransformation


def _build(run: Run, settings: dict[str, Any], dataset: Dataset) -> _Parts:
    split = planning.split_data(run, dataset.with_classes(run.classes))
    free = {k: v for k, v in settings["train"].items() if f"train.{k}" in resuming.FREE_KEYS}
    schedule, devices = run.config["train"] | free, jax.device_count()
    if schedule["batch_size"] % (devices * schedule["accumulate"]):
        raise InputError(
            f"train.batch_size is {schedule['batch_size']}, which is not a multiple of {devices} "
            f"devices times train.accumulate, {schedule['accumulate']}. Change the devices or "
            "train.accumulate, or start a new run with another batch size."
        )
    loss = run.config["loss"] | {"function": settings["loss"]["function"]}
    return _Parts(
        split,
        fingerprint(split.train + split.validation, timestamps=False),
        schedule,
        build_detector(run.config["model"], loss, len(run.classes)),
        make_optimiser(schedule),
    )


class _Leader:
    """Opens the workdir, which only the first host touches."""

    def __init__(self, workdir: Workdir, stack: contextlib.ExitStack) -> None:
        self._files, self._stack = workdir, stack
        self.records: Records | None = None

    def settle(self, settings: dict[str, Any], dataset: Dataset) -> Run:
        self._check_claim = self._stack.enter_context(resuming.claimed(self._files))
        self._saved = resuming.saved_run(self._files, settings)
        return self._saved or planning.plan_run(settings, dataset)

    def start(self, run: Run, parts: _Parts, dataset: Dataset) -> tuple[State, Position]:
        files, making = self._files, (parts.network, run.config, parts.optimiser)
        if not self._saved:
            files.write_run(run)
        checkpoints = self._stack.enter_context(contextlib.closing(Checkpoints(files.checkpoints)))
        restored = checkpoints.restore(abstract_state(*making)) if checkpoints.latest() else None
        if restored:
            state, position = restored
            finished = position.done >= 1
            if position.data != parts.data_version:
                resuming.accept_changed_data(run, files, dataset.path, finished)
            resumed = f"Resuming from step {position.step}."
            console.say("This run has already finished." if finished else resumed)
        else:
            model = run.config["train"]["init"]
            transfer = functools.partial(fine_tuning.transferred, model=model, classes=run.classes)
            state, position = initial_state(*making, transfer if model else None), Position()
        records = Records(files, checkpoints, position.step, self._check_claim)
        self.records = self._stack.enter_context(contextlib.closing(records))
        return state, dataclasses.replace(position, data=parts.data_version)

    def last_scores(self) -> dict[str, float]:
        rows = self.records.log.rows if self.records else []
        return next((row["validation"] for row in rows[::-1] if "validation" in row), {})


def _require_agreement(settings: dict[str, Any], parts: _Parts) -> None:
    own = planning.as_json(settings)
    del own["data"]["path"], own["data"]["cache"]
    everyones = hosts.from_each(lambda: {"settings": own, "labels or images": parts.data_version})
    for index, theirs in enumerate(everyones):
        for kind in (kind for kind in theirs if theirs[kind] != everyones[0][kind]):
            raise InputError(f"Host {index} has other {kind} than host 0. Give all the same.")


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], *, started: float | None = None
) -> dict[str, float]:
    """Trains, or resumes, the run in `workdir`, and returns its last validation scores.

    `train.minutes` counts from `started`, a `time.monotonic()` that defaults to now. After
    `jax.distributed.initialize`, call it on every host.
    """
    started = time.monotonic() if started is None else started
    use_compilation_cache()
    settings, files = checked_settings(config), Workdir(workdir)
    dataset = read_dataset(settings["data"]["path"], settings["data"]["format"])
    settings["data"]["path"] = str(dataset.path.resolve())
    with console.muted(not hosts.is_leader()), contextlib.ExitStack() as stack:
        say_problems(dataset)
        leader = _Leader(files, stack)
        run = hosts.from_leader(lambda: leader.settle(settings, dataset))
        parts = _build(run, settings, dataset)
        _require_agreement(settings, parts)
        planning.describe(run, parts.split)
        validation = Validation(run, parts.split.validation, dataset.protocol)
        state, position = hosts.from_leader(lambda: leader.start(run, parts, dataset))
        schedule, records = parts.schedule, leader.records
        clock = Clock(schedule["steps"], schedule["minutes"], started, position.step, position.done)
        step = make_step(parts.network, parts.optimiser)
        loop = Loop(schedule, step, clock, validation, records, position)
        if position.done < 1:
            augment, data = dict(run.config["augment"]), run.config["data"]
            plain_finish = augment.pop("plain_finish")
            names = [name.strip().casefold() for name in augment["keep_colour"].split(",")]
            augment["keep_colour"] = [i for i, c in enumerate(run.classes) if c.casefold() in names]
            batches = device_batches(
                parts.split.train,
                clock,
                origin=dataset.path,
                cache=settings["data"]["cache"],
                sizing=run.sizing,
                levels=run.levels,
                crop_size=data["crop_size"],
                augmentation=Augmentation(**augment),
                plain_finish=plain_finish,
                balance=data["balance"],
                batch_size=schedule["batch_size"],
                accumulate=schedule["accumulate"],
                seed=run.config["seed"],
            )
            loop.run(state, stack.enter_context(contextlib.closing(batches)))
        elif not hosts.from_leader(files.weights_file.exists):
            loop.publish_again(state)
        console.say(f"The model is in {files.path}, with loss.png and predictions.png.")
        return hosts.from_leader(leader.last_scores)
