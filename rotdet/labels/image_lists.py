"""Finds the entries that a list of images, or a split of a YAML file, names."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rotdet.data.records import Problem
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels.descriptions import Description
from rotdet.labels.formats.base import LabelFile
from rotdet.labels.pairing import Entry, Place, stem_key
from rotdet.labels.split_names import SPLIT_WORDS, split_called, split_of

type Lists = dict[str, tuple[Path, set[int]]]  # By name: a list's file, and the indices it holds.
# PaddleDetection's lists give each image's label file after it.
_LABEL_COLUMN = re.compile(r"(\.\w{3,4})[ \t,]+[^ \t,]+\.(xml|txt|json)$")
_LONGEST_LINE = 1000


class ImageList(NamedTuple):
    path: Path
    lines: set[Place]  # Each line's folders, then its stem.


def read_list(path: Path, stems: set[str]) -> ImageList | None:
    """The images that a text file lists one to a line, or None if it is no such list."""
    if stem_key(path.name) in stems or not path.is_file():
        return None
    file, lines = LabelFile(path), set()
    with file.at(None):
        for line in file.text.splitlines():
            image = _LABEL_COLUMN.sub(r"\1", line.strip().strip('",;')[:_LONGEST_LINE])
            *folders, name = image.replace("\\", "/").split("/")
            if name:
                whole = name if name.lower().endswith(IMAGE_SUFFIXES) else f"{name}."
                lines.add((*folders, stem_key(whole)))
    if path.stem.lower() in SPLIT_WORDS:
        file.raise_problems()
    return ImageList(path, lines) if any(line[-1] in stems for line in lines) else None


def list_members(
    lists: Sequence[ImageList], entries: Sequence[Entry], root: Path, problems: list[Problem]
) -> list[Lists]:
    """The lists of each folder.

    Of namesakes, a line means those in the folders that it names, and nearest to its list.
    """
    if not lists:
        return []
    named = defaultdict(list)
    for index, entry in enumerate(entries):
        named[entry.stem].append(index)
    ending_in: dict[Place, set[int]] = defaultdict(set)
    starting_with: dict[Place, set[int]] = defaultdict(set)
    for stem, indices in named.items():
        for index in indices if len(indices) > 1 else ():
            place = (entries[index].image or entries[index]).place
            for cut in range(len(place) + 1):
                starting_with[*place[:cut], stem].add(index)
                ending_in[*place[cut:], stem].add(index)

    def meant(line: Place, home: Place, split: str | None) -> list[int]:
        if len(namesakes := named.get(line[-1], [])) < 2:
            return namesakes
        exact = next(ending_in[line[cut:]] for cut in range(len(line)) if line[cut:] in ending_in)
        homes = ((*home[:cut], line[-1]) for cut in range(len(home), -1, -1))
        near = next(both for key in homes if (both := exact & starting_with[key]))
        return [index for index in near if entries[index].split_by_folder in (None, split)]

    members: dict[Place, Lists] = defaultdict(dict)
    for path, lines in lists:
        name = split_called(path.stem) or path.stem
        home, split = path.parts[len(root.parts) : -1], split_of((name,))
        own = members[home].setdefault(name, (path, set()))[1]
        own.update(index for line in lines for index in meant(line, home, split))
        if missing := sorted(line[-1] for line in lines if line[-1] not in named):
            message = f"lists {len(missing)} names with no labels, such as {missing[0][:40]!r}."
            problems.append(Problem(path, None, message))
    return list(members.values())


def described_by(descriptions: Sequence[Description]) -> Callable[[Path], list[tuple[int, str]]]:
    """A function from an image to the YAML files, by index, and the splits that name it."""
    folders, files = defaultdict(list), defaultdict(list)
    for number, description in enumerate(descriptions):
        for split, members in description.splits.items():
            for folder in members.folders:
                folders[folder].append((number, split))
            for file in members.files:
                files[os.path.split(file)].append((number, split))

    @functools.cache
    def of_folder(folder: str) -> tuple[str, list[tuple[int, str]]]:
        # A folder inside a named one may be a link to elsewhere, so each level is resolved.
        levels = {Path(folder).resolve(), *Path(folder).resolve().parents}
        levels |= {level.resolve() for level in Path(os.path.abspath(folder)).parents}
        return os.path.realpath(folder), [use for level in levels for use in folders.get(level, ())]

    def of_image(image: Path) -> list[tuple[int, str]]:
        if not (folders or files):
            return []
        folder, name = os.path.split(image)
        real, uses = of_folder(folder)
        return uses + files.get((real, name), [])

    return of_image


def description_members(
    descriptions: Sequence[Description], entries: Sequence[Entry]
) -> list[Lists]:
    """The splits of each YAML file. An image belongs to the first file that names it."""
    uses_of = described_by(descriptions)
    found: list[Lists] = [{} for _ in descriptions]
    for index, entry in enumerate(entries if descriptions else ()):
        uses = uses_of(entry.image.path if entry.image else entry.file)
        for number, split in uses:
            if number == min(uses)[0]:
                found[number].setdefault(split, (descriptions[number].path, set()))[1].add(index)
    return found
