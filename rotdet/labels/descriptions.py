"""The files that describe YOLO labels: a YAML file of classes and splits, or a list of classes."""

import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from rotdet.errors import InputError
from rotdet.labels.formats.base import LabelFile
from rotdet.labels.split_names import SPLIT_WORDS, split_of

YAML_SUFFIXES = (".yaml", ".yml")
_CLASSES_KEY = re.compile(rb"""(?im)(^|\r)(\xef\xbb\xbf)?(\{[^\r\n]*)?["']?\b(names|nc)["']? *:""")
_MAX_YAML_BYTES = 200_000


class Members(NamedTuple):
    """The images of one split, by real paths."""

    folders: set[Path]  # All images below these,
    files: set[Path]  # and these single ones.


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    path: Path
    names: dict[str, str]  # By class number.
    fault: str | None = None  # Why YOLO labels cannot be read by it. Other formats do not care.
    splits: dict[str, Members] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()

    @functools.cached_property
    def folders(self) -> set[Path]:
        """Every folder of images that the splits name, and its twin for labels."""
        found = set()
        for folders, files in self.splits.values():
            found |= folders | {file.parent for file in files}
        for folder in list(found):
            before, images, after = f"{folder.as_posix()}/".rpartition("/images/")
            if images:
                found.add(Path(f"{before}/labels/{after}"))
        return found


def is_class_list(file_name: str) -> bool:
    return file_name.lower() == "classes.txt" or file_name.endswith((".names", ".labels"))


def read_class_list(file: LabelFile) -> dict[str, str]:
    """The name of each class number, from a file with one name, or `3: name`, to a line."""
    names = file.lines()
    if "" in names:
        raise InputError(
            f"{file.path}:{names.index('') + 1}: is blank, so the classes after it may be numbered "
            "wrongly. Remove the line, or name its class."
        )
    numbered = [found for name in names if (found := re.fullmatch(r"(\d{1,9}): +(.+)", name))]
    if len({int(found[1]) for found in numbered}) == len(names):
        return {str(int(found[1])): found[2] for found in numbered}
    return {str(number): name for number, name in enumerate(names)}


def _load(path: Path) -> dict[str, Any]:
    """The top-level keys of a YAML file, or none if it names no classes."""
    with path.open("rb") as stream:
        content = stream.read(_MAX_YAML_BYTES + 1)
    if not _CLASSES_KEY.search(content.replace(b"\0", b"").lstrip(b"\xff\xfe")):
        return {}
    if len(content) > _MAX_YAML_BYTES:
        raise InputError(f"{path}: is over the limit of 200 KB. List the images in a text file.")
    import yaml

    try:
        # BaseLoader keeps names such as `no` and `007` as the text they are.
        documents = list(yaml.load_all(content, yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: not valid YAML ({error.problem}). Correct it.") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply to describe a data set.") from None
    mappings = [document for document in documents if isinstance(document, dict)]
    return {key.lower(): value for mapping in mappings for key, value in mapping.items()}


def _names(content: dict[str, Any]) -> tuple[dict[str, str], str | None]:
    """The classes by number, and what is wrong with them."""
    names, count = content.get("names"), content.get("nc")
    if "kpt_shape" in content:
        return {}, "has kpt_shape: its labels are keypoints, not outlines. Export them as YOLO-OBB."
    if not names:
        if not (isinstance(count, str) and re.fullmatch(r"\d{1,5}", count)):
            return {}, "needs `names`, such as `names: [ship, plane]`."
        names = list(map(str, range(int(count))))
    if not isinstance(names, list | dict):
        return {}, "`names` must be a list, such as `names: [ship, plane]`."
    table = names if isinstance(names, dict) else {str(i): name for i, name in enumerate(names)}
    for number, name in table.items():
        if not re.fullmatch(r"\d{1,9}", number):
            return {}, f"`names` has the key {number[:40]!r}. Write `0: ship`, the number first."
        if not isinstance(name, str) or not name.strip():
            return {}, f"class {number} in `names` has no plain name. Give it one."
    return {str(int(number)): table[number].strip() for number in sorted(table, key=int)}, None


def _find(text: str, bases: Sequence[Path], within: Path | None, *, loosely: bool) -> Path | None:
    """Where a path leads. `loosely`, its last parts will do, if they still name the same split."""
    parts = PureWindowsPath(text).parts  # Splits at slashes of both kinds.
    text = text.replace("\\", "/")
    spellings = [text.removeprefix("../"), text]  # Roboflow's paths begin with a stray "../".
    if loosely:
        tails = [parts[-count:] for count in range(min(len(parts) - 1, 8), 0, -1)]
        split = split_of(parts[-2:])
        spellings += ["/".join(tail) for tail in tails if split in (None, split_of(tail))]
    for place in (base / spelling for spelling in spellings for base in bases):
        inside = not within or Path(os.path.abspath(place)).is_relative_to(os.path.abspath(within))
        if inside and os.path.exists(place):
            return place.resolve()
    return None


def _members(
    entries: Sequence[str], bases: Sequence[Path], within: Path | None, notes: list[str]
) -> Members:
    members = Members(set(), set())

    @functools.cache
    def find(text: str, *listed_in: Path) -> Path | None:
        # Absolute paths are often another machine's, and CVAT's lists add a folder in front.
        loosely = bool(listed_in or PureWindowsPath(text).anchor)
        place, meant = (
            _find(text, [*listed_in, *bases], top, loosely=loosely) for top in (within, None)
        )
        if meant is None:
            notes.append(f"the path {text[:200]} does not exist.")
        elif meant != place:
            notes.append(f"{meant} is outside the folder given. To read it, give this YAML file.")
        return place

    for place in filter(None, map(find, dict.fromkeys(entries))):
        if place.is_dir():
            members.folders.add(place)
            continue
        for line in filter(None, LabelFile(place).lines()):
            folder, _, name = line.replace("\\", "/").rpartition("/")
            if found := find(folder, place.parent):
                members.files.add(found / name)
    return members


def describe(path: Path, within: Path | None = None) -> Description | None:
    """Reads a YAML file, or returns None if it is not a data set's.

    Its `path` comes first, as in Ultralytics, but nothing is taken from outside `within`.
    """
    content = _load(path)
    keys = [key for key in content if key in SPLIT_WORDS and content[key] not in ("", "null", "~")]
    if not (isinstance(content.get("names"), list | dict) or keys):
        return None
    names, fault = _names(content)
    bases = [path.parent]
    if isinstance(top := content.get("path"), str):
        bases.insert(0, path.parent / os.path.expanduser(top.replace("\\", "/")))
    splits: dict[str, Members] = {}
    notes: list[str] = []
    for key in keys:
        entries = [content[key]] if isinstance(content[key], str) else content[key]
        if not isinstance(entries, list) or not all(isinstance(item, str) for item in entries):
            fault = f"`{key}` must be a path, or a list of paths."
        elif any(members := _members(entries, bases, within, notes)):
            splits[SPLIT_WORDS[key]] = members
    return Description(path, names, fault, splits, list(dict.fromkeys(notes)))
