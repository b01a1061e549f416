"""Assembles a training run from its config. `launch.py` and `rotdet train` both call `train`."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import grain
import jax
import optax
from ml_collections import ConfigDict

from rotdet.compilation import use_compilation_cache
from rotdet.console import say
from rotdet.data import builder
from rotdet.data.augment import Augmentation
from rotdet.data.batches import balanced_order, training_batches
from rotdet.data.padding import capacity_for
from rotdet.data.reading import read_dataset
from rotdet.data.records import Sample
from rotdet.data.summary import say_problems
from rotdet.detectors.assembly import build_detector
from rotdet.errors import InputError
from rotdet.files import cache_folder
from rotdet.training import planning, resuming
from rotdet.training.checkpoints import Checkpoints
from rotdet.training.config import checked_settings
from rotdet.training.loop import Loop
from rotdet.training.metrics import MetricsLog
from rotdet.training.schedule import Clock
from rotdet.training.state import State, abstract_state, initial_state, make_optimiser
from rotdet.training.step import make_step
from rotdet.training.validation import Validation
from rotdet.workdir import Run, Workdir


def _batches(
    run: Run, samples: Sequence[Sample], given: dict[str, Any], step: int
) -> grain.IterDataset:
    data, augment = run.config["data"], run.config["augment"]
    colourful = [name.strip().casefold() for name in augment["keep_colour"].split(",")]
    keep_colour = [i for i, name in enumerate(run.classes) if name.casefold() in colourful]
    augmentation = Augmentation(**augment | {"keep_colour": keep_colour})
    storage = builder.training_storage(run.sizing, run.levels, data["crop_size"])
    cache = Path(given["cache"] or cache_folder() / "data").expanduser()
    labels = storage.labels(samples)
    return training_batches(
        builder.prepare(samples, storage, Path(given["path"]), cache),
        crop_size=data["crop_size"],
        augmentation=augmentation,
        batch_size=run.config["train"]["batch_size"],
        capacity=capacity_for(labels),
        seed=run.config["seed"],
        first_step=step,
        order=balanced_order(labels) if data["balance"] else None,
    )


def _starting_state(
    run: Run, network: nn.Module, optimiser: optax.GradientTransformation, checkpoints: Checkpoints
) -> State:
    model = run.config["model"]
    if step := checkpoints.latest():
        return checkpoints.restore(step, abstract_state(network, model, optimiser))
    return initial_state(network, model, optimiser, run.config["seed"])


def _schedule(run: Run, settings: dict[str, Any]) -> dict[str, Any]:
    """The run's "train" settings, with today's values for those that may change on resuming."""
    free = {k: v for k, v in settings["train"].items() if f"train.{k}" in resuming.FREE_KEYS}
    schedule, devices = run.config["train"] | free, jax.device_count()
    if schedule["batch_size"] % devices:
        raise InputError(
            f"train.batch_size is {schedule['batch_size']}, which {devices} devices cannot "
            f"share. Make it a multiple of {devices}."
        )
    return schedule


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], *, started: float | None = None
) -> dict[str, float]:
    """Trains, or resumes, the run in `workdir`, and returns its last validation scores.

    `train.minutes` counts from `started`, a `time.monotonic()` that defaults to now.
    """
    started = time.monotonic() if started is None else started
    use_compilation_cache()
    settings, files = checked_settings(config), Workdir(workdir)
    dataset = read_dataset(settings["data"]["path"], settings["data"]["format"])
    settings["data"]["path"] = str(dataset.path.resolve())
    say_problems(dataset)
    with resuming.claimed(files), contextlib.ExitStack() as stack:
        saved = resuming.saved_run(files, settings)
        run = saved or planning.plan_run(settings, dataset)
        split = planning.split_data(run, dataset.with_classes(run.classes))
        schedule = _schedule(run, settings)
        network = build_detector(run.config["model"], settings["loss"], len(run.classes))
        optimiser = make_optimiser(schedule)
        planning.describe(run, split)
        if not saved:
            files.write_run(run)

        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(files.checkpoints)))
        step, done = checkpoints.latest() or 0, 0.0
        data_version = builder.fingerprint(split.train + split.validation, timestamps=False)
        if step:
            position = checkpoints.position(step)
            done = position["done"]
            if position["data"] != data_version:
                resuming.accept_changed_data(run, files, dataset.path, finished=done >= 1)
            say(f"Resuming from step {step}." if done < 1 else "This run has already finished.")
        loop = Loop(
            schedule,
            make_step(network, optimiser),
            Clock(schedule["steps"], schedule["minutes"], started, step, done),
            Validation(run, split.validation, dataset.protocol),
            files,
            checkpoints,
            MetricsLog(files.metrics_file, step),
            data_version,
        )
        state = _starting_state(run, network, optimiser, checkpoints)
        if done < 1:
            loop.run(state, _batches(run, split.train, settings["data"], step))
        elif not files.weights_file.exists():
            loop.publish(state, validate=True)
    say(f"The model is in {files.path}, with loss.png and predictions.png.")
    return next((row["validation"] for row in loop.log.rows[::-1] if "validation" in row), {})
