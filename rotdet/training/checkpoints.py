"""Checkpoints to resume from, with Orbax."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from rotdet.training.state import State


class Checkpoints:
    """The two latest states of a run, each with a small JSON record of where it stood."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def latest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, state: State, position: dict[str, Any]) -> None:
        """Starts saving in the background. A checkpoint appears whole or not at all."""
        # A copy, since the next step reuses the state's memory.
        arrays = ocp.args.StandardSave(jax.tree.map(np.array, state))
        items = ocp.args.Composite(state=arrays, position=ocp.args.JsonSave(position))
        self._manager.save(step, args=items, force=True)

    def position(self, step: int) -> dict[str, Any]:
        items = ocp.args.Composite(position=ocp.args.JsonRestore())
        return self._manager.restore(step, args=items)["position"]

    def restore(self, step: int, like: State) -> State:
        template = jax.tree.map(lambda shape: np.empty(shape.shape, shape.dtype), like)
        items = ocp.args.Composite(state=ocp.args.StandardRestore(template))
        return self._manager.restore(step, args=items)["state"]

    def close(self) -> None:
        """Waits for the save in progress."""
        self._manager.close()
