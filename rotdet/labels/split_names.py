"""The words that name a split."""

import functools
import re

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


@functools.lru_cache(maxsize=4096)
def split_of(folders: tuple[str, ...]) -> str | None:
    """The split that the innermost telling name gives: `valid`, `ch4_test_images`, `val2017`."""
    for name in reversed(folders):
        found = {SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
        if len(found) == 1:
            return found.pop()
        if found == {"train", "val"}:
            return "trainval"
    return None
