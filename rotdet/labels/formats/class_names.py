"""Class names where a file's name or a row cannot hold every character, and their way back."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote

from rotdet.data.records import class_key
from rotdet.files import escape_name

RESULT_PREFIX = "Task1_"


def hyphenated(classes: Sequence[str]) -> list[str]:
    """The names with hyphens for spaces, as DOTA has them, unless two would then be the same."""
    joined = ["-".join(name.split()) for name in classes]
    counts = Counter(name.casefold() for name in joined)
    return [
        new if counts[new.casefold()] == 1 else old
        for old, new in zip(classes, joined, strict=True)
    ]


def row_names(classes: Sequence[str]) -> list[str]:
    """Each name as one field of a row. `urllib.parse.unquote` gives back its separators."""
    unsafe = re.compile(r'[\s,;|"]|%(?=[0-9a-fA-F]{2})')
    return [unsafe.sub(lambda found: quote(found[0]), name) for name in hyphenated(classes)]


def result_stems(classes: Sequence[str]) -> list[str]:
    """The name of each class's file of DOTA results, without `.txt`."""
    return [escape_name(RESULT_PREFIX + name) for name in hyphenated(classes)]


def line_names(classes: Sequence[str]) -> list[str]:
    """Each name as one line of a `classes.txt`."""
    pairs = zip(classes, row_names(classes), strict=True)
    return [name if name.splitlines() == [name] else field for name, field in pairs]


def match_classes(names: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """The index in `classes` of each name that a file gives, or -1.

    A name as rotdet writes it decides. Failing that, case and the kind of separator do not count.
    Two names that differ by more than that are never given one class.
    """

    def loosely(name: str) -> str:
        return class_key(unquote(name).replace("_", " "))

    stems = [stem.removeprefix(RESULT_PREFIX) for stem in result_stems(classes)]
    spellings = (stems, row_names(classes), classes)
    exact = {name: index for spelling in spellings for index, name in enumerate(spelling)}
    alike = {loosely(name): index for name, index in exact.items()}
    return {name: exact.get(name, alike.get(loosely(name), -1)) for name in names}
