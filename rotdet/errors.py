"""The error that stands for a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file or setting, and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name outside a list, with the nearest match."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
