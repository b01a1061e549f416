"""Assembles a training run from its config. `launch.py` and `rotdet train` both call `train`."""

import contextlib
import dataclasses
import os
import time

import jax
import optax
from ml_collections import ConfigDict

from rotdet import console
from rotdet.compilation import use_compilation_cache
from rotdet.data.records import Dataset
from rotdet.errors import InputError
from rotdet.labels.summary import say_problems
from rotdet.pipeline.builder import fingerprint
from rotdet.settings.asked import Asked, without_code
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in
from rotdet.settings.schema import HOST_KEYS
from rotdet.training import hosts, planning, resuming
from rotdet.training.accelerators import report_unused_accelerator
from rotdet.training.loop import Loop
from rotdet.training.optimiser import make_optimiser
from rotdet.training.schedule import Clock
from rotdet.training.state import State, abstract_state, initial_state
from rotdet.training.step import make_step
from rotdet.training.trainable import TrainableDetector
from rotdet.training.validation import Validation
from rotdet.workdir import Run, Workdir
from rotdet.workdir.card import doubt
from rotdet.workdir.checkpoints import Checkpoints, Position
from rotdet.workdir.writer import Writer


class _Leader:
    """Opens the workdir, which only the first host touches."""

    def __init__(self, workdir: Workdir, stack: contextlib.ExitStack) -> None:
        self._workdir, self._stack = workdir, stack
        self.writer: Writer | None = None

    def settle(self, asked: Asked, dataset: Dataset) -> Run:
        self._check_claim = self._stack.enter_context(self._workdir.claimed())
        hardware = Hardware.present()
        saved = resuming.saved_run(self._workdir, asked, hardware)
        self._model_step = resuming.model_step(self._workdir, saved) if saved else 0
        return saved or planning.plan_run(asked, dataset, hardware)

    def start(
        self,
        detector: TrainableDetector,
        optimiser: optax.GradientTransformation,
        split: planning.Split,
        data_version: str,
    ) -> tuple[State, Position]:
        workdir, run = self._workdir, planning.with_images(detector.run, split)
        model_step = self._model_step
        if not workdir.has_checkpoint():
            workdir.write_run(run)
        checkpoints = Checkpoints(workdir.checkpoints)
        self._stack.callback(checkpoints.close)
        if not (checkpoints.latest() or workdir.has_model()):
            state, position = initial_state(*detector.init(), run.settings, optimiser), Position()
        else:
            like = abstract_state(detector.network, run.settings, optimiser)
            state, position = checkpoints.restore(like)
            finished = position.done >= 1
            if position.data != data_version:
                resuming.accept_changed_data(run, workdir, finished)
            if not finished:
                workdir.write_run(run)
            resuming_from = f"Resuming from step {position.step}."
            console.say("This run has already finished." if finished else resuming_from)
        self.writer = Writer(
            workdir, run, checkpoints, self._check_claim, state, position.step, model_step
        )
        self._stack.callback(self.writer.close)
        if model_step < position.step:  # It was deleted, or the run was killed just before it.
            self.writer.write_model(state, position)
        return state, dataclasses.replace(position, data=data_version)

    def last_scores(self) -> dict[str, float]:
        rows = self.writer.log.rows if self.writer else []
        return next((row["validation"] for row in rows[::-1] if "validation" in row), {})


def _require_agreement(asked: Asked, data_version: str) -> None:
    own = without_code(asked.values) | dict.fromkeys(HOST_KEYS)
    everyones = hosts.from_each(lambda: {"settings": own, "labels or images": data_version})
    for index, theirs in enumerate(everyones):
        for kind in (kind for kind in theirs if theirs[kind] != everyones[0][kind]):
            raise InputError(f"Host {index} has other {kind} than host 0. Give all the same.")


def _require_even_batch(run: Run) -> None:
    train, devices = run.settings.train, jax.device_count()
    if train.batch_size % (devices * train.accumulate):
        raise InputError(
            f"train.batch_size is {train.batch_size}, which is not a multiple of {devices} "
            f"devices times train.accumulate, {train.accumulate}. Change the devices or "
            "train.accumulate, or start a new run with another batch size."
        )


def _describe(run: Run, split: planning.Split) -> None:
    settings, say = run.settings, console.say
    data, augment, model, train = settings.data, settings.augment, settings.model, settings.train
    objects = sum(int((~sample.ignore).sum()) for sample in split.train)
    names = ", ".join(run.classes[:15]) + (", ..." if len(run.classes) > 15 else "")
    say(f"Data:  {len(split.train)} images, {objects} objects; classes: {names}")
    fitted, tiled = f"fitted to {data.image_size} px", f"tiled at scale {data.scale:g}"
    fitted += f" by {data.short_side} px" if data.short_side else ""
    say(f"       {fitted if data.resize == 'fit' else tiled}, in crops of {data.crop_size} px")
    turns = f"turns of up to {augment.rotate_degrees:g} degrees"
    upright = sum(int((sample.objects.upright & ~sample.ignore).sum()) for sample in split.train)
    if data.angles == "learn":
        say(f"       learning the angles of {upright} upright labels")
    elif upright:
        turns += " (only quarter turns of upright labels)"
    turns = turns if augment.rotate_probability else "no turns"
    say(f"       {turns}, flips: {augment.flip}{', classes balanced' if data.balance else ''}")
    say(f"       validation on {len(split.validation)} {split.origin}")
    if data.angles == "learn":
        say("       where labels are upright, it scores the upright boxes around the predictions")
    network = f"{model.name} on {model.backbone} (weights: {model.weights}) in {model.dtype}"
    strides = f"strides {2**model.min_level} to {2**model.max_level}"
    say(f"Model: {network}, {strides}, loss {settings.loss.name}")
    limits = {"steps": train.steps, "minutes": train.minutes}
    length = " or ".join(f"{limit:g} {unit}" for unit, limit in limits.items() if limit)
    devices = f"{jax.device_count()} {jax.default_backend()}"
    devices += f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    say(f"Run:   {length}, batches of {train.batch_size}, devices: {devices}")
    say(f"       {train.optimiser} at {train.learning_rate:.3g}, warm-up {train.warmup:.1%}")


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], *, started: float | None = None
) -> dict[str, float]:
    """Trains, or resumes, the run in `workdir`, and returns its last validation scores.

    `train.minutes` counts from `started`, a `time.monotonic()` that defaults to now. On a cluster,
    call it on every host, inside `hosts.joined()` or after `jax.distributed.initialize`.
    """
    started = time.monotonic() if started is None else started
    use_compilation_cache()
    (asked, dataset), files = planning.read_data(asked_in(config)), Workdir(workdir)
    report_unused_accelerator()
    with console.muted(not hosts.is_leader()), contextlib.ExitStack() as stack:
        say_problems(dataset)
        leader = _Leader(files, stack)
        run = hosts.from_leader(lambda: leader.settle(asked, dataset))
        own = {key: asked.values.get(key, "") for key in HOST_KEYS}
        run = dataclasses.replace(run, settings=run.settings.changed(own))
        split, settings = planning.split_data(run, dataset), run.settings.train
        data_version = fingerprint(split.train + split.validation, timestamps=False)
        _require_agreement(asked, data_version)
        _require_even_batch(run)
        detector = TrainableDetector(run, asked.functions, split.train)
        optimiser = make_optimiser(settings)
        _describe(run, split)
        validation = Validation(run, split.validation, dataset.protocol)
        state, position = hosts.from_leader(
            lambda: leader.start(detector, optimiser, split, data_version)
        )
        if position.done < 1:
            clock = Clock(settings.steps, settings.minutes, started, position.step, position.done)
            step = make_step(detector.loss, optimiser)
            loop = Loop(settings, step, clock, validation, leader.writer, position)
            loop.run(
                state, stack.enter_context(contextlib.closing(detector.sharded_batches(clock)))
            )
            if leader.writer and (reason := doubt(run, leader.writer.log.rows)):
                console.say(
                    f"Note: the model has probably not converged: {reason}. "
                    f"To train it further, use --init {files.path} with a new --workdir."
                )
        console.say(f"The model is in {files.path}, with loss.png and predictions.png.")
        return hosts.from_leader(leader.last_scores)
