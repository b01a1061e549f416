"""What a command asks for, before anything has been chosen for it."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from rotdet.settings.functions import saved_name


class Asked(NamedTuple):
    """Values by their full keys, from the weakest source to the strongest."""

    presets: dict[str, Any]  # The defaults, and the detector's own.
    file: dict[str, Any]  # What the config file assigns.
    user: dict[str, Any]  # Flags, --set, and whatever a program assigns.

    @property
    def given(self) -> dict[str, Any]:
        """All that someone has set."""
        return self.file | self.user

    @property
    def values(self) -> dict[str, Any]:
        return self.presets | self.given

    @property
    def paths(self) -> list[str]:
        path = self.values["data.path"]
        return [os.fspath(one) for one in ([path] if isinstance(path, str) else path) if one]

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {key: value for key, value in self.given.items() if callable(value)}


def without_code(values: dict[str, Any]) -> dict[str, Any]:
    """Values as they are saved: functions by name, and lists for tuples, as JSON has them."""
    return {
        key: saved_name(v) if callable(v) else list(v) if isinstance(v, tuple) else v
        for key, v in values.items()
    }
