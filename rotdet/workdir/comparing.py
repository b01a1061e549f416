"""Puts runs side by side. Those that differ only in their seed form one group."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rotdet.settings.schema import FREE_KEYS
from rotdet.workdir.folder import Workdir

# They change no result, except for the data's place and the precision.
_NOT_COMPARED = FREE_KEYS - {"data.path", "model.dtype", "train.accumulate"} | {"seed"}


@dataclasses.dataclass
class Group:
    settings: dict[str, Any]
    validation_images: list[str]
    metrics: dict[str, list[dict]] = dataclasses.field(default_factory=dict)  # Each run's rows.

    def _last_validations(self) -> list[dict]:
        scored = ([row for row in rows if "validation" in row] for rows in self.metrics.values())
        return [rows[-1] for rows in scored if rows]

    @property
    def steps(self) -> list[int]:
        """Those at which the scores were taken."""
        return [row["step"] for row in self._last_validations()]

    @property
    def scores(self) -> dict[str, dict[str, float | None]]:
        """The mean of the runs' last validations and, of several, the standard deviation."""
        last, scores = [row["validation"] for row in self._last_validations()], {}
        for name in last[0] if last else ():
            values = np.array([row[name] for row in last])
            spread = float(values.std(ddof=1)) if len(last) > 1 else None
            scores[name] = {"mean": float(values.mean()), "deviation": spread}
        return scores


def group_runs(paths: Sequence[str | os.PathLike[str]]) -> list[Group]:
    groups: list[Group] = []
    for workdir in map(Workdir, paths):
        run = workdir.read_run()
        values = {k: v for k, v in run.settings.values().items() if k not in _NOT_COMPARED}
        alike = (
            g for g in groups if (g.settings, g.validation_images) == (values, run.tuned_images)
        )
        if not (group := next(alike, None)):
            groups.append(group := Group(values, run.tuned_images))
        group.metrics[str(workdir.path)] = workdir.read_metrics()
    return groups


def differing_keys(groups: Sequence[Group]) -> list[str]:
    keys, first = sorted({key for group in groups for key in group.settings}), groups[0].settings
    return [key for key in keys if any(g.settings.get(key) != first.get(key) for g in groups)]
