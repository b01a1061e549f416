"""Decides whether a workdir may be used: for a new run, or to resume the one it holds."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from rotdet import buckets
from rotdet.console import say
from rotdet.errors import InputError
from rotdet.files import drafts_of
from rotdet.migration import DEFAULT_IN_1
from rotdet.training import planning
from rotdet.training.config import flatten, load_config
from rotdet.workdir import Run, Workdir

# These may change between attempts at one run. The data may have moved, and is checked by content.
FREE_KEYS = (
    "data.path",
    "data.cache",
    "train.accumulate",
    "train.profile",
    "train.checkpoint_every",
    "train.log_every",
    "train.validations",
)


def _hold_in_bucket(workdir: Workdir) -> Callable[[], None]:
    """A bucket has no locks. The newest run takes over, and an older one stops before it writes."""
    owner, token = workdir.path / ".owner", uuid.uuid4().hex
    owner.write_text(token)

    def check() -> None:
        if owner.read_text() != token:
            raise InputError(f"{workdir.path}: another run has taken it over, so this one stops.")

    return check


@contextlib.contextmanager
def claimed(workdir: Workdir) -> Iterator[Callable[[], None]]:
    """Holds the workdir against other runs, and yields a check to make before each write."""
    if workdir.path.is_file():
        raise InputError(f"{workdir.path}: is a file. Give a folder as the workdir.")
    in_the_way = [path for path in workdir.files() if path.exists()]
    if in_the_way and not workdir.run_file.exists():
        raise InputError(f"{in_the_way[0]}: would be overwritten. Choose a new --workdir.")
    workdir.path.mkdir(parents=True, exist_ok=True)
    if buckets.is_remote(workdir.path):
        yield _hold_in_bucket(workdir)
        return
    try:
        lock = filelock.FileLock(workdir.path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{workdir.path}: another run is using it. Wait, or choose another."
        ) from None
    with lock:
        for path in workdir.files():
            for draft in drafts_of(Path(path)):
                draft.unlink()
        yield lambda: None


def saved_run(workdir: Workdir, settings: dict[str, Any]) -> Run | None:
    """The run to resume. One that never saved anything gives way to the new one."""
    if not workdir.run_file.exists():
        return None
    run = workdir.read_run()
    steps = workdir.checkpoints.iterdir() if workdir.checkpoints.exists() else ()
    if not (workdir.weights_file.exists() or any(path.name.isdigit() for path in steps)):
        return None
    if not workdir.checkpoints.exists():
        raise InputError(
            f"{workdir.path}: holds a model without checkpoints. Choose a new --workdir."
        )
    before, now = flatten(run.requested), flatten(planning.as_json(settings))
    changed = {key for key in before.keys() - FREE_KEYS if before[key] != now.get(key)}
    if run.format_version == 1:
        # A setting that both commands left to `default` is no change of the user's.
        defaults = load_config("retinanet", DEFAULT_IN_1), load_config()
        then, today = (flatten(planning.as_json(config.to_dict())) for config in defaults)
        changed -= {key for key in then if (before[key], now[key]) == (then[key], today[key])}
    if changed:
        differences = "; ".join(
            f"{k} was {before[k]!r}, now {now.get(k)!r}" for k in sorted(changed)
        )
        raise InputError(
            f"{workdir.path}: holds a different run ({differences}). "
            "Repeat its command to resume it, or choose a new --workdir."
        )
    return run


def accept_changed_data(run: Run, workdir: Workdir, data_path: Path, finished: bool) -> None:
    """Called when the labels or images differ from those of the last checkpoint."""
    if finished or data_path.resolve() != Path(run.requested["data"]["path"]):
        raise InputError(
            f"{workdir.path}: holds a {'finished ' * finished}run on other labels or images than "
            f"those now in {data_path}. Choose a new --workdir to train on these."
        )
    say("The data has changed since the last checkpoint. Training goes on with the new data.")
