"""Tells which split each image is in, from folder names or from lists of images."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels.formats.base import LabelFile

_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_ORDER = ("train", "val", "trainval", "test", "all", "unlisted")


@functools.lru_cache(maxsize=4096)
def split_of(folders: tuple[str, ...]) -> str | None:
    """The split that the innermost telling name gives: `valid`, `ch4_test_images`, `val2017`."""
    for name in reversed(folders):
        found = {_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
        if len(found) == 1:
            return found.pop()
        if found == {"train", "val"}:
            return "trainval"
    return None


def _read_list(path: Path, stems: set[str]) -> set[str] | None:
    """The images that a text file lists one to a line, or None if it is no such list."""
    if path.stem.casefold() in stems:
        return None
    file, names = LabelFile(path), set()
    with file.at(None):
        for line in file.text.splitlines():
            name = line.strip().strip('",;').replace("\\", "/").rpartition("/")[2].casefold()
            names.add(name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name)
    if path.stem.lower() in _WORDS:
        file.raise_problems()
    return names - {""} if names & stems else None


def read_lists(paths: Sequence[Path], stems: set[str]) -> dict[str, tuple[Path, set[str]]]:
    """The file and the image names of each list among `paths`."""
    found: dict[str, tuple[Path, set[str]]] = {}
    for path in paths:
        if names := _read_list(path, stems):
            found.setdefault(path.stem, (path, set()))[1].update(names)
    return found


def arrange(
    by_folder: Sequence[str | None],
    lists: Mapping[str, tuple[Path, set[int]]],
    problems: list[Problem],
) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """The indices in each split, and in each list that only joins or subsets splits."""
    lists = {_WORDS.get(name.lower(), name): listed for name, listed in lists.items()}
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
    rest = "unlisted" if owner or any(by_folder) else "all"
    splits, listed = defaultdict(list), set(owner.values())
    for index, folder in enumerate(by_folder):
        unlisted = rest if folder is None or folder in listed else folder
        splits[owner.get(index) or unlisted].append(index)
    others = {name: sorted(found) for name, (_, found) in lists.items() if name not in splits}
    if "train" in splits and "val" in splits:
        others.setdefault("trainval", splits["train"] + splits["val"])
    return {name: splits[name] for name in _ORDER if name in splits}, others
