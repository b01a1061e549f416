"""Tells label files from other files, and reads each folder of them in its own format."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rotdet.data.records import Problem
from rotdet.labels.discovery import Listing
from rotdet.labels.formats import FORMATS, maps
from rotdet.labels.formats.base import MAX_FILE_BYTES, ImageLabels, LabelFile
from rotdet.labels.formats.rows import first_rows, is_number
from rotdet.labels.pairing import stem_key
from rotdet.labels.split_names import SPLIT_WORDS

_MOST_FILES_SAMPLED = 40
MAP_FORMAT = "map"
LABEL_SUFFIXES = tuple(sorted({*maps.SUFFIXES, *(reader.suffix for reader in FORMATS.values())}))
_PREFIX = re.compile("gt_|res_|task1_")  # Files so named have a format of their own.
# What downloads and labelling tools keep beside the labels.
_NOT_LABELS = re.compile(
    r"(readme|licen[cs]e|classes|predefined_classes|sysdata|labelmap|filestate|labeling_config)"
    r"(\..*)?|notes\.json|.*\.aux\.xml"
)


class Reading(NamedTuple):
    labels: list[tuple[ImageLabels, str]]  # Each with its format.
    map_files: list[LabelFile]  # These can be read only with their rasters at hand.
    unread: list[Path]  # Files that hold no labels, or none in a known format.
    problems: list[Problem]


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


def label_candidates(paths: Sequence[Path], image_stems: set[str]) -> list[Path]:
    return [
        path
        for path in paths
        if (name := path.name.lower()).endswith(LABEL_SUFFIXES)
        and (not _NOT_LABELS.fullmatch(name) or stem_key(name) in image_stems)
    ]


def _size(file: LabelFile) -> int:
    return os.path.getsize(file.path) if os.path.isfile(file.path) else 0


def _sample(files: Sequence[LabelFile]) -> list[LabelFile]:
    """An even selection of the files that hold anything."""
    some = [f for f in files[:: len(files) // _MOST_FILES_SAMPLED + 1] if _size(f)]
    if len(some) < min(len(files), _MOST_FILES_SAMPLED) / 4:  # Mostly background.
        some = [file for file in files if _size(file)]
    return [f for f in some[:: len(some) // _MOST_FILES_SAMPLED + 1] if _size(f) <= MAX_FILE_BYTES]


def _recognise(files: Sequence[LabelFile]) -> str | None:
    suffix, sample = suffix_of(files[0].path.name), _sample(files)
    fitting = (name for name, reader in FORMATS.items() if sample and reader.suffix == suffix)
    return next((name for name in fitting if FORMATS[name].recognises(sample)), None)


def _recognise_folders(files: Sequence[LabelFile], image_stems: set[str]) -> dict[LabelFile, str]:
    """The format of each file that lies among recognisable ones of its suffix."""
    groups = defaultdict(list)
    for file in files:
        folder, name = os.path.split(file.path)
        prefix = _PREFIX.match(name.lower())
        kind = prefix[0] if prefix and stem_key(name) not in image_stems else ""
        groups[folder, suffix_of(name), kind].append(file)
    found = [(group, fit) for group in groups.values() if (fit := _recognise(group))]
    has_text = any(name == "icdar" for _, name in found)
    formats: dict[LabelFile, str] = {}
    for group, name in found:
        # Without a ### row, only its commas tell a folder of ICDAR's words from DOTA's classes.
        words = has_text and name == "dota" and all(b"," in f.content for f in _sample(group))
        formats |= dict.fromkeys(group, "icdar" if words else name)
    return formats


def _may_be_labels(texts: Sequence[LabelFile], image_stems: set[str]) -> bool:
    named_after_images = any(stem_key(file.path.name) in image_stems for file in texts)
    return named_after_images or any(len(row) > 4 for row in first_rows(_sample(texts)))


def _choose_formats(
    files: Sequence[LabelFile],
    recognised: dict[LabelFile, str],
    listing: Listing,
    stems: set[str],
    guess: bool,
) -> dict[LabelFile, str]:
    """Files that fit no format are read as the likeliest one, whose errors name the line."""
    usual: dict[str, str] = {}
    for name, _ in Counter(recognised.values()).most_common():
        usual.setdefault(FORMATS[name].suffix, name)
    texts = [file for file in files if suffix_of(file.path.name) == ".txt"]
    if guess and not usual and _may_be_labels(texts, stems):
        usual[".txt"] = "yolo" if listing.descriptions else "dota"
    chosen = {file: recognised.get(file) or usual.get(suffix_of(file.path.name)) for file in files}
    return {file: name for file, name in chosen.items() if name}


def _read(file: LabelFile, name: str) -> list[ImageLabels]:
    found: list[ImageLabels] = []
    try:
        with file.at(None):
            found += FORMATS[name].read(file)
    except OSError as error:
        file.problems.append(Problem(file.path, None, f"cannot be read: {error.strerror}.", True))
    return found


def _failed(file: LabelFile) -> bool:
    return any(problem.fatal for problem in file.problems)


def _is_stray(file: LabelFile, name: str, label_folders: set[str]) -> bool:
    """Whether a file that has no image was never meant as labels."""
    reader = FORMATS[name]
    if not _failed(file):  # It may be an empty list of images.
        return stem_key(file.path.name) in SPLIT_WORDS and not file.content.strip()
    if not _sample([file]):
        return not _size(file)
    if reader.suffix == ".txt":
        legible = not any("UTF-8" in problem.message for problem in file.problems)
        return legible and not any(sum(map(is_number, row)) > 2 for row in first_rows([file]))
    among_labels = reader.suffix == ".xml" and os.path.dirname(file.path) in label_folders
    return not (among_labels or reader.recognises([file]))


def _selected(chosen: dict[LabelFile, str], problems: list[Problem]) -> dict[LabelFile, str]:
    """Without the files that their format passes over, such as those of other DOTA versions."""
    for name in dict.fromkeys(chosen.values()):
        paths = [file.path for file, own in chosen.items() if own == name]
        if len(kept := FORMATS[name].select(paths)) < len(paths):
            dropped = set(paths).difference(kept)
            what = f"other versions of the {name} labels are left out"
            problems += Problem.about(sorted(dropped), what)
            chosen = {file: own for file, own in chosen.items() if file.path not in dropped}
    return chosen


def _joined(labels: list[tuple[ImageLabels, str]]) -> list[tuple[ImageLabels, str]]:
    """With one record for each image, where a format spreads an image over several files."""
    for name in dict.fromkeys(name for _, name in labels):
        own = [found for found, other in labels if other == name]
        if (joined := FORMATS[name].join(own)) != own:
            labels = [*(pair for pair in labels if pair[1] != name), *((x, name) for x in joined)]
    return labels


def _take_map_files(files: list[LabelFile]) -> tuple[list[LabelFile], list[LabelFile]]:
    """The files of labels on a map, and those that are neither these nor their companions."""
    possible = (file for file in files if file.path.name.lower().endswith(maps.SUFFIXES))
    on_map = [file for file in possible if _size(file) and maps.is_labels(file)]
    taken = {path for file in on_map for path in (file.path, *maps.companions(file.path))}
    return on_map, [file for file in files if file.path not in taken] if taken else files


def _read_again(file: LabelFile, name: str) -> tuple[LabelFile, list[ImageLabels], str] | None:
    """A file that failed as `name`, read in the other format that it resembles."""
    other = _recognise([file])
    if other is None or name.startswith(other):
        return None
    again = LabelFile(file.path, file.content)
    return again, _read(again, other), other


def _read_chosen(
    chosen: dict[LabelFile, str],
    recognised: dict[LabelFile, str],
    requested: str | None,
    image_stems: set[str],
    reading: Reading,
) -> None:
    read = {file: _read(file, name) for file, name in chosen.items()}
    failed = set(filter(_failed, read))
    sound = [file for file in read if file not in failed] if failed else []
    label_folders = {os.path.dirname(file.path) for file in sound}
    has_objects = any(labels.names for file in sound for labels in read[file])
    for file, name in chosen.items():
        found, hint = read[file], ""
        if file in failed and (second := _read_again(file, name)):
            again, _, other = second
            if requested and has_objects and not _failed(again) and recognised.get(file) == other:
                reading.unread.append(file.path)
                continue
            # Rows of numbers are too alike for one file to overrule those around it.
            if not requested and (FORMATS[name].suffix != ".txt" or file not in recognised):
                file, found, name = second
            elif not _failed(again):
                fix = f"use --data-format {other}" if requested else "give it a folder of its own"
                hint = f" It looks like {other}, not {name}: {fix}."
        stem = stem_key(file.path.name)
        is_alone = stem not in image_stems and stem.removeprefix("gt_") not in image_stems
        if not (found or file.problems) or (is_alone and _is_stray(file, name, label_folders)):
            reading.unread.append(file.path)
            continue
        reading.labels.extend((labels, name) for labels in found)
        reading.problems.extend(
            p._replace(message=p.message + hint) if p.fatal else p for p in file.problems
        )


def read_labels(
    paths: Sequence[Path], listing: Listing, requested: str | None, image_stems: set[str]
) -> Reading:
    """Reads `paths` as the `requested` format, or each folder of them as what it looks like."""
    on_map, files = _take_map_files(list(map(LabelFile, paths)))
    if requested not in (None, MAP_FORMAT):
        on_map, files = [], files + on_map
    recognised, notes = _recognise_folders(files, image_stems), []
    results = {
        f for f, name in recognised.items() if FORMATS[name].holds_results and name != requested
    }
    if results and (on_map or len(results) < len(recognised)):
        what, fix = "a detector's results are left out", "To use them, give them with --data."
        notes = Problem.about(sorted(file.path for file in results), what, fix)
        recognised = {file: name for file, name in recognised.items() if file not in results}
        files = [file for file in files if file not in results]
    if requested:
        suffix = FORMATS[requested].suffix if requested in FORMATS else None
        chosen = {file: requested for file in files if suffix_of(file.path.name) == suffix}
    else:
        chosen = _choose_formats(files, recognised, listing, image_stems, guess=not on_map)
    reading = Reading([], on_map, [file.path for file in files if file not in chosen], notes)
    _read_chosen(_selected(chosen, notes), recognised, requested, image_stems, reading)
    return reading._replace(labels=_joined(reading.labels))
