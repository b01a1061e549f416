"""The words that name a split."""

import functools
import re

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
# These name a split only in the name of a folder or a list. A YAML file may mean other things.
_OTHER_WORDS = {"eval": "val", "evaluation": "val", "holdout": "test"}
_FILLER = re.compile(r"[_ -]?(sets?|data(set)?|images?|imgs?|labels?|list|files|ids|names)$")


def split_called(word: str) -> str | None:
    """The split that a whole name means: `valid`, `TestImages`, `train_list`."""
    word = _FILLER.sub("", word.lower())
    return SPLIT_WORDS.get(word) or _OTHER_WORDS.get(word)


def is_for_development(folders: tuple[str, ...]) -> bool:
    """Such a folder is `val` if there is a `train`. Beside only `test`, it is for training."""
    words = re.findall("[a-z]+", " ".join(folders).lower())
    return any(_FILLER.sub("", word) in ("dev", "devel", "development") for word in words)


@functools.lru_cache(maxsize=4096)
def split_of(folders: tuple[str, ...]) -> str | None:
    """The split that the innermost telling name gives: `valid`, `ch4_test_images`, `val2017`."""
    for name in reversed(folders):
        found = set(map(split_called, re.findall("[a-z]+", name.lower()))) - {None}
        if len(found) == 1:
            return found.pop()
        if found == {"train", "val"}:
            return "trainval"
        if found == {"val", "test"}:
            return "test"
    return None
