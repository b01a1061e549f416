"""Finds and reads result files: all that `rotdet predict` writes, and other tools' too."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rotdet.data.records import Detections, Sample
from rotdet.errors import InputError
from rotdet.labels import coco_results
from rotdet.labels.descriptions import YAML_SUFFIXES, describe, is_class_list, read_class_list
from rotdet.labels.discovery import open_zip, walk
from rotdet.labels.formats import FORMATS, dota, icdar, maps
from rotdet.labels.formats.base import ImageLabels, LabelFile
from rotdet.labels.formats.class_names import RESULT_PREFIX
from rotdet.labels.fronts import face_every_way
from rotdet.labels.samples import quadrilaterals

UNFINISHED = "UNFINISHED"  # `predict` keeps this file beside results that lack some images.
_CLASS_LIST = "classes.txt"
_MOST_GAPS = 1000  # In a list that gives each class's number.
_MOST_EXAMINED = 10_000  # Detections, to tell whether they have fronts.
_SUFFIXES = (".names", ".txt", ".json", ".xml", ".csv", *maps.SUFFIXES)
_EXPECTED = (
    "Expected what `rotdet predict` writes, Task1_<class>.txt, res_<image>.txt, "
    "YOLO's <image>.txt, or a JSON list of detections as for COCO."
)


@dataclasses.dataclass
class Results:
    kind: str
    parts: list[ImageLabels]  # One image may have several, as from DOTA's file for each class.
    classes: list[str]  # Those that the files declare, detected or not.
    # Where classes are numbers, what the first class's may be. Otherwise they are names.
    first_numbers: tuple[int, ...] = ()


def _files(path: Path) -> list[LabelFile]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    folder = path if path.is_dir() else path.parent
    if (folder / UNFINISHED).is_file():
        raise InputError(
            f"{folder}: `rotdet predict` has not finished these results. Run it again, or delete "
            f"the file {UNFINISHED} there to use them as they are."
        )
    if path.is_dir() or path.suffix.lower() != ".zip":
        return list(map(LabelFile, walk(path) if path.is_dir() else [path]))
    with open_zip(path) as archive:
        return [
            LabelFile(path / name, archive.read(name))
            for name in archive.namelist()
            if name.lower().endswith(_SUFFIXES) and not Path(name).name.startswith(".")
        ]


def _kind_of(file: LabelFile) -> str | None:
    name = file.path.name.lower()
    if name.endswith(".txt"):
        if name in (_CLASS_LIST, "readme.txt", "license.txt"):
            return None
        if name.startswith(RESULT_PREFIX.lower()):
            return "dota"
        return "icdar" if name.startswith("res_") else "yolo"
    if name == "detections.json":
        return "json"
    if name.endswith(maps.SUFFIXES) and maps.is_labels(file):
        return "map"
    for kind, candidate in FORMATS.items():
        if name.endswith(candidate.suffix) and candidate.recognises([file]):
            return kind
    return "coco-results" if name.endswith(".json") and coco_results.recognises(file) else None


def _of_one_kind(
    path: Path, files: Sequence[LabelFile], samples: Sequence[Sample]
) -> tuple[str, list[LabelFile]]:
    # Results may lie in the folder of the labels that they are scored against.
    labels = {file.absolute() for file in {sample.label_file for sample in samples}}
    kinds = defaultdict(list)
    for file in [file for file in files if file.path.absolute() not in labels] or files:
        with file.at(None):
            if kind := _kind_of(file):
                kinds[kind].append(file)
        file.raise_problems()
    if len(kinds) > 1:
        kinds.pop("yolo", None)  # Any text file passes for YOLO's.
    if len(kinds) > 1:
        first, second, *_ = (found[0].path for found in kinds.values())
        raise InputError(f"{first} and {second} are results of two kinds. Give only one kind.")
    if not kinds:
        raise InputError(f"{path}: holds no results. {_EXPECTED}")
    return kinds.popitem()


def _class_list(path: Path, files: Sequence[LabelFile]) -> list[str]:
    """The names in a class list or YAML file among the results, or beside their `labels` folder."""
    folder = (path if path.is_dir() else path.parent).absolute()
    lists = [file for file in files if is_class_list(file.path.name)]
    for place in (folder, folder.parent) if folder.name == "labels" else (folder,):
        if not lists and path.suffix.lower() != ".zip" and (place / _CLASS_LIST).is_file():
            lists = [LabelFile(place / _CLASS_LIST)]
    yamls = (file.path for file in files if file.path.suffix.lower() in YAML_SUFFIXES)
    described = (describe(file, within=folder) for file in yamls if file.is_file())
    tables = list(map(read_class_list, lists)) or [d.names for d in described if d and d.names]
    if any(names != tables[0] for names in tables):
        raise InputError(f"{path}: holds class lists that differ. Give one run's results.")
    names = tables[0] if tables else {}
    count = min(max(map(int, names), default=-1) + 1, len(names) + _MOST_GAPS)
    return [names.get(str(number), str(number)) for number in range(count)]


def read_results(path: Path, samples: Sequence[Sample] = ()) -> Results:
    """The detections in a file, a folder or a zip.

    Some kinds need the `samples` that they are about: maps for their rasters, COCO for its ids.
    """
    everything = _files(path)
    kind, files = _of_one_kind(path, everything, samples)
    results = Results(kind, [], [], (0,) if kind == "yolo" else ())
    if kind == "yolo":
        # `predict` writes these again without their scores, as a data set.
        files = [f for f in files if f.path.parts[-3:-1] != ("dataset", "labels")] or files
    if kind == "map":
        results.parts = maps.read(files, [sample.image for sample in samples if sample.image])
    seen: dict[str, Path] = {}
    for file in files:
        if kind in ("dota", "icdar", "coco-results"):
            # Two such files would be two runs' results, whose detections count against each other.
            key = "" if kind == "coco-results" else file.path.name.casefold()
            if (twin := seen.setdefault(key, file.path)) != file.path:
                raise InputError(f"{twin} and {file.path} hold the same results. Give one of them.")
        with file.at(None):
            if kind == "coco-results":
                label_files = sorted({sample.label_file for sample in samples})
                results.parts, results.first_numbers = coco_results.read(file, label_files)
            elif kind == "dota":
                results.classes.append(name := file.path.stem[len(RESULT_PREFIX) :])
                results.parts += dota.read_detections(file, name)
            elif kind != "map":
                results.parts += (icdar.RESULTS if kind == "icdar" else FORMATS[kind]).read(file)
        # Any text file is taken for YOLO's, so its error may be about the wrong format.
        file.raise_problems(f" {_EXPECTED}" if kind == "yolo" else "")
    if results.first_numbers:
        results.classes = _class_list(path, everything)
    return results


def joined(
    parts: Sequence[ImageLabels],
    indices: Mapping[str, int],
    classes: Sequence[str],
    sizes: Sequence[tuple[int, int] | None],
) -> tuple[Detections, np.ndarray]:
    """All the detections in pixels, in the order of their files, and the index of each one's part.

    `sizes` are those of the parts' images. Names whose index is -1 in `indices` are left out.
    """
    scales = [(part.normalised and size) or (1, 1) for part, size in zip(parts, sizes, strict=True)]
    labels = np.array([indices[name] for part in parts for name in part.names], int)
    scores, start = [], 0
    for part in parts:
        given = part.fields.get("scores", {})
        scores += [given.get(row, 1.0) for row in range(len(part.names))]
        for row, ignore in part.fields.get("ignore", {}).items():
            if ignore:
                labels[start + row] = -1
        start += len(part.names)
    corners = quadrilaterals(parts, scales)[0]
    # Most formats cannot say whether their first edges are fronts.
    stated = any(any(part.fields.get("has_front", {}).values()) for part in parts)
    fronts = stated or face_every_way(corners[:: 1 + len(corners) // _MOST_EXAMINED])
    found = Detections(corners, np.array(scores), labels, tuple(classes), fronts)
    part_of = np.repeat(np.arange(len(parts)), [len(part.names) for part in parts])
    return found[labels >= 0], part_of[labels >= 0]


def by_image(found: Detections, images: np.ndarray, count: int) -> list[Detections]:
    """The detections of each of `count` images, given each one's image, or -1 for none."""
    order = np.argsort(images, kind="stable")
    ends = np.searchsorted(images[order], np.arange(count + 1))
    return [found[order[start:end]] for start, end in itertools.pairwise(ends)]
