"""Decides whether a workdir may be used: for a new run, or to resume the one it holds."""

import dataclasses
from typing import Any

from rotdet.console import say
from rotdet.detectors.loss_types import SHARED
from rotdet.errors import InputError
from rotdet.settings.asked import Asked, without_code
from rotdet.settings.hardware import Hardware
from rotdet.settings.resolving import UNSET
from rotdet.settings.schema import FREE_KEYS
from rotdet.workdir import Run, Workdir, migration, open_model

# Setting these asks for nothing, though the run's settings may then show another value, or none.
_NO_WISH = {"data.resize": "auto", "train.rate_per_image": False}


def _differences(run: Run, asked: Asked) -> list[str]:
    """Only what either command set is compared, so a changed default never strands a run."""
    settings, now = without_code(run.settings.values()), without_code(asked.values)
    neutral = _NO_WISH | {
        f"loss.{k}": o.default for k, o in SHARED.items() if k not in run.settings.loss.options
    }

    def is_same(key: str, before: Any, value: Any) -> bool:
        if key in asked.functions and isinstance(before, str) and before:
            return migration.same_function(before, value)
        return value == before or (key not in run.given and value == neutral.get(key))

    given = run.given.keys() | asked.given.keys()
    if migration.has_an_earlier_recipe(run.first_format, run.given, asked.file):
        given = {*asked.user, "model.name", "loss.name"}  # It goes on with the recipe that it had.
    keys = sorted(given - FREE_KEYS)
    rows = ((key, (settings | run.given).get(key), now.get(key)) for key in keys)
    return ["{} was {!r}, now {!r}".format(*row) for row in rows if not is_same(*row)]


def saved_run(workdir: Workdir, asked: Asked, hardware: Hardware) -> Run | None:
    """The run to resume, with today's free settings. One that never saved anything gives way."""
    if not workdir.run_file.exists():
        return None
    run = workdir.read_run()
    if not workdir.has_checkpoint():
        if workdir.has_model():
            raise InputError(
                f"{workdir.path}: holds a trained model, but no checkpoint to resume from. "
                f"Choose a new --workdir; --init {workdir.path} starts from this model."
            )
        return None
    if differences := _differences(run, asked):
        raise InputError(
            f"{workdir.path}: holds a different run ({'; '.join(differences)}). "
            "Repeat its command to resume it, or choose a new --workdir."
        )
    today = UNSET | {"model.dtype": hardware.dtype} | asked.values
    free = {key: today[key] for key in FREE_KEYS}
    return dataclasses.replace(run, settings=run.settings.changed(free))


def model_step(workdir: Workdir, run: Run) -> int:
    """The step of the workdir's model, or 0. Training must never replace another run's."""
    if not workdir.weights_file.exists():
        return 0
    theirs, weights = open_model(workdir.weights_file)

    def essence(run: Run) -> Any:
        values = run.for_sharing().settings.values()
        return run.classes, {key: values[key] for key in values.keys() - FREE_KEYS}

    if essence(theirs) != essence(run):
        raise InputError(
            f"{workdir.weights_file}: is not the model that run.json describes. "
            "Move it elsewhere, or restore run.json."
        )
    return weights.step


def accept_changed_data(run: Run, workdir: Workdir, finished: bool) -> None:
    """Called when the labels or images differ from those of the last checkpoint."""
    path, saved = run.settings.data.path, workdir.read_run()
    is_its_data = path == saved.settings.data.path or (
        migration.may_have_other_first_corners(run.first_format)
        and (run.trained_images, run.tuned_images) == (saved.trained_images, saved.tuned_images)
    )
    if finished or not is_its_data:
        raise InputError(
            f"{workdir.path}: holds a {'finished run' if finished else 'run'} on other labels or "
            f"images than those now in {path}. Choose a new --workdir to train on these; "
            f"--init {workdir.path} starts from this model."
        )
    say("The data has changed since the last checkpoint. Training goes on with the new data.")
