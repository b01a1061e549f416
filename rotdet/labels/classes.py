"""Takes a data set's classes from its labels, and from the files that name YOLO's numbers."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from rotdet.data.records import Problem, class_key
from rotdet.errors import InputError
from rotdet.labels.descriptions import Description, is_class_list, read_class_list
from rotdet.labels.discovery import Listing
from rotdet.labels.formats import FORMATS
from rotdet.labels.formats.base import LabelFile
from rotdet.labels.pairing import Entry


def _agreed(descriptions: Sequence[Description]) -> Description:
    first = descriptions[0]
    for other in descriptions:
        if other.fault:
            raise InputError(f"{other.path}: {other.fault}")
        if other.names != first.names:
            raise InputError(
                f"{first.path} and {other.path} name different classes. Give the YAML file that "
                "you mean as the data, or keep one of them beside each set of labels."
            )
    return first


def name_yolo_classes(
    entries: Sequence[Entry], listing: Listing, problems: list[Problem]
) -> list[str]:
    """Puts names in place of YOLO's class numbers, and returns all the names that are declared.

    They come from the YAML file whose splits name the labels' folder, or else from the nearest
    YAML file or class list above it, or else from any in the data.
    """
    entries = [entry for entry in entries if entry.format == "yolo"]
    if not entries:
        return []
    naming: dict[Path, list[Description]] = defaultdict(list)
    lying_in: dict[Path, list[Description]] = defaultdict(list)
    for yaml_file in listing.descriptions:
        lying_in[yaml_file.path.parent].append(yaml_file)
        for folder in yaml_file.folders:
            naming[folder].append(yaml_file)
    described = set(lying_in)
    for path in listing.files:
        is_needed = is_class_list(path.name) and path.parent not in described
        if is_needed and (names := read_class_list(LabelFile(path))):
            lying_in[path.parent].append(Description(path, names))
    everywhere = [description for near in lying_in.values() for description in near]
    used: dict[Description, None] = {}

    @functools.cache
    def description_of(folder_name: str) -> Description | None:
        folder = Path(folder_name)
        real = folder.resolve()
        near = [naming.get(level) for level in (real, *real.parents)]
        near += [lying_in.get(level) for level in (folder, *folder.parents)]
        if not lying_in:
            return None
        found = _agreed(next(filter(None, near), everywhere))
        if not any(near):
            problems.append(Problem(folder, None, f"its classes are named by {found.path}."))
        used[found] = None
        return found

    reported = set()
    for entry in entries:
        labels = entry.labels
        if not labels.names or not (description := description_of(os.path.dirname(entry.file))):
            continue
        for number in {*labels.names} - description.names.keys():
            if (description, number) not in reported:
                reported.add((description, number))
                known = list(description.names.values())
                problems.append(
                    _stranger(entry, number, known, f", or name it in {description.path}")
                )
        labels.names = [description.names.get(number, number) for number in labels.names]
    return [
        name
        for description in used or listing.descriptions[:1]
        for name in description.names.values()
    ]


def _stranger(entry: Entry, name: str, known: Sequence[str], other_fix: str = "") -> Problem:
    line = entry.labels.lines[entry.labels.names.index(name)]
    message = f"the class {name!r} is not one of {', '.join(known)}. Correct it{other_fix}."
    return Problem(entry.file, line, message, fatal=True)


def classes_of(entries: Sequence[Entry], listing: Listing, problems: list[Problem]) -> list[str]:
    """The classes of one source: those that it declares in their order, or else all by name."""
    formats = dict.fromkeys(entry.format for entry in entries)
    fixed = [name for key in formats if key in FORMATS for name in FORMATS[key].classes]
    declared = [*fixed, *name_yolo_classes(entries, listing, problems)]
    # The images of one file share its list, which may be long.
    lists = {id(entry.labels.classes): entry.labels.classes for entry in entries}
    declared += [name for names in lists.values() for name in names]
    counts = Counter(name for entry in entries for name in entry.labels.names)
    spellings = _first_spellings([*declared, *(name for name, _ in counts.most_common())])
    if fixed and (strangers := spellings.keys() - set(map(class_key, fixed))):
        for name, entry in _first_uses(entries).items():
            if class_key(name) in strangers:
                problems.append(_stranger(entry, name, fixed))
    if declared:
        return list(spellings.values())
    if len(spellings) > max(100, counts.total() / 2):
        message = "nearly every object has a class of its own. For text, use --data-format icdar."
        problems.append(Problem(listing.root, None, message, fatal=True))
    return sorted(spellings.values(), key=lambda n: n.zfill(12) if n.isdigit() else n.casefold())


def _first_spellings(names: Sequence[str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(class_key(name), name)
    return spellings


def _first_uses(entries: Sequence[Entry]) -> dict[str, Entry]:
    return {name: entry for entry in reversed(entries) for name in entry.labels.names}


def join_classes(
    names: Sequence[str], entries: Sequence[Entry], problems: list[Problem]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """One class for each distinct name, and the number of each spelling in the labels."""
    spellings = _first_spellings(names)
    order = {key: number for number, key in enumerate(spellings)}
    numbers = {}
    for name, entry in _first_uses(entries).items():
        numbers[name] = order[class_key(name)]
        if name != (known := spellings[class_key(name)]):
            message = f"{name!r} and {known!r} differ only in case or hyphens: they are one class."
            line = entry.labels.lines[entry.labels.names.index(name)]
            problems.append(Problem(entry.file, line, message))
    return tuple(spellings.values()), numbers
