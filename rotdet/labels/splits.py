"""Tells which split each image is in, from folder names or from lists of images."""

import functools
import re
from collections.abc import Hashable, Sequence
from pathlib import Path

from rotdet.data.records import Problem

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
SPLIT_ORDER = ("train", "val", "trainval", "test", "all", "unlisted")

Lists = dict[str, tuple[Path, set[int]]]  # By name: a list's file, and the indices it holds.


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


def _listed_splits(
    lists: Lists, by_folder: Sequence[str | None], problems: list[Problem]
) -> dict[int, str]:
    """The split that the lists give each index. A list that only repeats others gives none."""
    lists = dict(lists)
    # Ultralytics needs `train` and `val`, so these may only stand in for a split of another name.
    for stand_in, split in (("train", "trainval"), ("val", "test")):
        own, other = (lists[name][1] if name in lists else set() for name in (split, stand_in))
        if own and own == other and by_folder[min(own)] == split:
            del lists[stand_in]
    if "val" in lists and "trainval" in lists and lists["val"][1] == lists["trainval"][1]:
        del lists["val"]
    owner: dict[int, str] = {}
    for name in ("train", "val", "trainval", "test"):
        path, members = lists.get(name, (Path(), set()))
        fresh, claimed = members - owner.keys(), members & owner.keys()
        if name == "trainval" and claimed:
            owner |= dict.fromkeys(fresh, "val" if "train" in lists else "train")
        elif fresh:
            if claimed:
                message = f"{len(claimed)} images are also in another split; they count as {name}."
                problems.append(Problem(path, None, message))
            owner |= dict.fromkeys(members, name)
    return owner


def assign_splits(
    by_folder: Sequence[str | None],
    homes: Sequence[Sequence[Hashable]],
    groups: Sequence[Lists],
    problems: list[Problem],
) -> list[str | None]:
    """Each index's split, or None where nothing tells it.

    The lists in each of `groups` belong together, as those of one YAML file do. `homes` names the
    folders of each index, the most exact first. What a list takes from a folder is a choice, as in
    the published data sets, so the rest of that folder is "unlisted". A folder that the lists never
    mention is not left out by them.
    """
    joined: Lists = {}
    for lists in groups:
        path = next((path for path, _ in lists.values()), Path())
        for index, name in _listed_splits(lists, by_folder, problems).items():
            joined.setdefault(name, (path, set()))[1].add(index)
    owner = _listed_splits(joined, by_folder, problems)
    taken = {(home, split) for index, split in owner.items() for home in homes[index]}

    def unless_omitted(index: int, split: str | None) -> str | None:
        choosers = (split,) if split in ("val", "test") else ("train", "trainval")
        return "unlisted" if any((homes[index][0], name) in taken for name in choosers) else split

    return [owner.get(i) or unless_omitted(i, split) for i, split in enumerate(by_folder)]
