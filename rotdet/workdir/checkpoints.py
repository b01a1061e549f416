"""Checkpoints to resume from, with Orbax."""

import dataclasses
import uuid
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from rotdet.console import say
from rotdet.errors import InputError
from rotdet.workdir import migration

State = Any  # Training's: a named tuple of pytrees, one of them the `average`.


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a run stands. With the seed, the step fixes the data and all that is random."""

    step: int = 0
    done: float = 0.0
    data: str = ""  # The fingerprint of the samples.
    min_score: float | None = None
    best_step: int = 0
    best_score: float = -1.0


def _items(state: State) -> dict[str, Any]:
    arrays = state._asdict()
    average = arrays.pop("average")
    return {"state": arrays} | ({"average": average} if average else {})


def _checksum(state: State) -> int:
    """Orbax notices missing and shortened files, but not every changed byte."""
    checksum = 0
    for leaf in jax.tree.leaves(state):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


class _BestAndLatest(ocp.checkpoint_managers.PreservationPolicy):
    best_step = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = [self.best_step, *sorted(checkpoint.step for checkpoint in checkpoints)[-2:]]
        return [checkpoint.step in kept for checkpoint in checkpoints]


class Checkpoints:
    """The best state of a run and its two latest. Only one host may open them."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._policy = folder, _BestAndLatest()
        alone = ocp.options.MultiprocessingOptions(
            active_processes={0}, barrier_sync_key_prefix="rotdet"
        )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".keep").write_text("")  # A bucket has no empty folders.
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=alone,
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def latest(self) -> int:
        """The last step that is wholly written, or 0."""
        return max(ocp.utils.checkpoint_steps(self._folder), default=0)

    def save(self, state: State, position: Position) -> None:
        """Starts saving in the background. A checkpoint appears whole or not at all."""
        self.wait()
        self._policy.best_step = position.best_step
        record = dataclasses.asdict(position) | {"checksum": _checksum(state)}
        arrays = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        items = ocp.args.Composite(**arrays, position=ocp.args.JsonSave(record))
        self._manager.save(position.step, args=items, force=True)

    def _read(self, step: int, like: State) -> tuple[State, Position]:
        template = _items(jax.tree.map(lambda shape: np.empty(shape.shape, shape.dtype), like))
        arrays = {name: ocp.args.StandardRestore(tree) for name, tree in template.items()}
        items = self._manager.restore(
            step, args=ocp.args.Composite(**arrays, position=ocp.args.JsonRestore())
        )
        state, record = (
            like._replace(**items.state, average=items.get("average", {})),
            items.position,
        )
        checksum = _checksum(state)
        record = migration.upgraded_position(record, checksum)
        if record.pop("checksum") != checksum:
            raise ValueError("its checksum differs")
        return state, dataclasses.replace(Position(**record), step=step)

    def restore(self, like: State) -> tuple[State, Position]:
        """The latest checkpoint that is sound. Later ones are set aside, not deleted."""
        restored, damaged = None, {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                restored = self._read(step, like)
                break
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                damaged[step] = f"{type(error).__name__}: {str(error)[:120]}"
        if not restored:
            reason = next(iter(damaged.values()), "none is complete")
            raise InputError(
                f"{self._folder}: none of its checkpoints can be read ({reason}). "
                "Restore them, or start from the saved model with --init and a new --workdir."
            )
        for step, reason in damaged.items():
            aside = self._folder / f"damaged-{step}-{uuid.uuid4().hex[:6]}"
            (self._folder / str(step)).rename(aside)
            say(f"The checkpoint of step {step} is damaged ({reason}). It is now {aside}.")
            say(f"The steps after {restored[1].step} will be taken again.")
        if damaged:
            self._manager.reload()
        return restored

    def wait(self) -> None:
        """Waits for the save in progress, and raises its error."""
        self._manager.wait_until_finished()

    def close(self) -> None:
        self._manager.close()
