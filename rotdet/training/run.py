"""Assembles a training run from its config. `launch.py` and `rotdet train` both call `train`."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
from ml_collections import ConfigDict

from rotdet.compilation import use_compilation_cache
from rotdet.console import say
from rotdet.data import builder
from rotdet.data.augment import Augmentation
from rotdet.data.batches import training_batches
from rotdet.data.reading import read_dataset
from rotdet.data.summary import say_problems
from rotdet.detectors.assembly import build_detector
from rotdet.errors import InputError
from rotdet.files import cache_folder
from rotdet.training import planning
from rotdet.training.checkpoints import Checkpoints
from rotdet.training.config import checked_settings, flatten
from rotdet.training.loop import Loop
from rotdet.training.metrics import MetricsLog
from rotdet.training.schedule import Clock, learning_rate
from rotdet.training.state import abstract_state, initial_state, make_optimiser
from rotdet.training.step import make_step
from rotdet.training.validation import Validation
from rotdet.workdir import Run, Workdir

# These may change between attempts at one run. The data may have moved, and is checked by content.
_FREE_KEYS = (
    "data.path",
    "data.cache",
    "train.checkpoint_every",
    "train.log_every",
    "train.validations",
)


@contextlib.contextmanager
def _claimed(workdir: Workdir) -> Iterator[None]:
    """Holds the workdir against other runs, and refuses one that holds someone else's files."""
    if workdir.path.is_file():
        raise InputError(f"{workdir.path}: is a file. Give a folder as the workdir.")
    in_the_way = [path for path in workdir.files() if path.exists()]
    if in_the_way and not workdir.run_file.exists():
        raise InputError(f"{in_the_way[0]}: would be overwritten. Choose a new --workdir.")
    workdir.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir.path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{workdir.path}: another run is using it. Wait, or choose another."
        ) from None
    with lock:
        yield


def _saved_run(workdir: Workdir, settings: dict[str, Any]) -> Run | None:
    """The run to resume. One that never saved anything gives way to the new one."""
    if not workdir.run_file.exists():
        return None
    run = workdir.read_run()
    if not (workdir.weights_file.exists() or any(workdir.checkpoints.glob("[0-9]*"))):
        return None
    before, now = flatten(run.requested), flatten(planning.as_json(settings))
    changed = [key for key in before.keys() - _FREE_KEYS if before[key] != now.get(key)]
    if changed:
        differences = "; ".join(
            f"{k} was {before[k]!r}, now {now.get(k)!r}" for k in sorted(changed)
        )
        raise InputError(
            f"{workdir.path}: holds a different run ({differences}). "
            "Repeat its command to resume it, or choose a new --workdir."
        )
    return run


def _check_same_data(run: Run, workdir: Workdir, data_path: Path, finished: bool) -> None:
    """Called when the labels or images differ from those of the last checkpoint."""
    if finished or data_path.resolve() != Path(run.requested["data"]["path"]):
        raise InputError(
            f"{workdir.path}: holds a {'finished ' * finished}run on other labels or images than "
            f"those now in {data_path}. Choose a new --workdir to train on these."
        )
    say("The data has changed since the last checkpoint. Training goes on with the new data.")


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
    with _claimed(files):
        saved = _saved_run(files, settings)
        run = saved or planning.plan_run(settings, dataset)
        split = planning.split_data(run, dataset.with_classes(run.classes) if saved else dataset)
        data, model = run.config["data"], run.config["model"]
        free = {
            key: settings["train"][key] for key in settings["train"] if f"train.{key}" in _FREE_KEYS
        }
        schedule = run.config["train"] | free
        if schedule["batch_size"] % jax.device_count():
            raise InputError(
                f"train.batch_size is {schedule['batch_size']}, which {jax.device_count()} "
                f"devices cannot share. Make it a multiple of {jax.device_count()}."
            )
        learning_rate(schedule, 0)
        augmentation = Augmentation(**run.config["augment"])
        network = build_detector(model, settings["loss"], len(run.classes))
        optimiser = make_optimiser(schedule)
        planning.describe(run, split)
        if not saved:
            files.write_run(run)

        data_version = builder.fingerprint(split.train, timestamps=False)
        with contextlib.closing(Checkpoints(files.checkpoints)) as checkpoints:
            step, done = checkpoints.latest() or 0, 0.0
            if step:
                position = checkpoints.position(step)
                done = position["done"]
                if position["data"] != data_version:
                    _check_same_data(run, files, dataset.path, done >= 1)
                state = checkpoints.restore(step, abstract_state(network, model, optimiser))
                say(f"Resuming from step {step}." if done < 1 else "This run has already finished.")
            else:
                state = initial_state(network, model, optimiser, run.config["seed"])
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
            if done < 1:
                storage = builder.training_storage(run.sizing, run.levels, data["crop_size"])
                cache = Path(settings["data"]["cache"] or cache_folder() / "data")
                batches = training_batches(
                    builder.prepare(split.train, storage, dataset.path, cache),
                    crop_size=data["crop_size"],
                    augmentation=augmentation,
                    batch_size=schedule["batch_size"],
                    capacity=storage.most_objects(split.train),
                    seed=run.config["seed"],
                    first_step=step,
                )
                loop.run(state, batches)
            elif not files.weights_file.exists():
                loop.publish(state, validate=True)
    say(f"The model is in {files.path}, with loss.png and predictions.png.")
    return next((row["validation"] for row in loop.log.rows[::-1] if "validation" in row), {})
