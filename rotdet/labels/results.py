"""Reads any tool's result files: DOTA's, ICDAR's, YOLO's and rotdet's JSON."""

import dataclasses
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from rotdet.data.records import Detections, Sample
from rotdet.errors import InputError
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels.discovery import open_zip, walk
from rotdet.labels.formats.base import LabelError, LabelFile
from rotdet.labels.formats.coco import load_json
from rotdet.labels.formats.rows import is_number, numbers, rows

TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d*)?)__(\d+)___(\d+)(?:\.[A-Za-z]{3,4})?")
_DOTA_LAYOUT = "image score x1 y1 x2 y2 x3 y3 x4 y4"


@dataclasses.dataclass
class Results:
    """Rows of image, class and `score x1 y1 ... x4 y4`, with the file that each class came from."""

    images: list[str] = dataclasses.field(default_factory=list)
    classes: list[str] = dataclasses.field(default_factory=list)
    values: list[Sequence[float]] = dataclasses.field(default_factory=list)
    sources: dict[str, Path] = dataclasses.field(default_factory=dict)
    kind: str = ""

    def add(self, image: str, name: str, values: Sequence[float], file: LabelFile) -> None:
        if not abs(sum(values)) < 1e12:
            raise LabelError("a score or coordinate is not a finite number.")
        self.images.append(image)
        self.classes.append(name)
        self.values.append(values)
        self.sources.setdefault(name, file.path)

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the corners."""
        values = np.array(self.values, np.float64).reshape(-1, 9)
        return values[:, 0], values[:, 1:].reshape(-1, 4, 2)


def _read_dota(file: LabelFile, results: Results) -> None:
    name = unquote(file.path.stem[len("Task1_") :])
    results.sources.setdefault(name, file.path)
    for number, fields, line in rows(file):
        file.line = number
        image = fields[0]
        if len(fields) != 10:
            # The image's name may hold spaces or commas: it is all that precedes nine numbers.
            named = re.fullmatch(r"\s*+(.{1,999}?)(?:[\s,;]++[-+.\w]++){9}[\s,;]*", line)
            if named is None or re.search(r"\d,\d+[\s;]+-?\d+,\d", line):
                numbers(fields[1:], 9, _DOTA_LAYOUT, line)
                raise LabelError(f"expected `{_DOTA_LAYOUT}`.")
            image = named[1].strip('"')
        results.add(image, name, numbers(fields[-9:], 9, _DOTA_LAYOUT), file)


def _read_icdar(file: LabelFile, results: Results) -> None:
    image = unquote(file.path.stem[len("res_") :])
    for number, fields, line in rows(file):
        file.line = number
        corners = numbers(fields, 8, "x1,y1,x2,y2,x3,y3,x4,y4[,score]", line)
        scored = len(fields) > 8 and is_number(fields[8]) and 0 <= float(fields[8]) <= 1
        results.add(image, "", [float(fields[8]) if scored else 1.0, *corners], file)


def _read_yolo(file: LabelFile, results: Results) -> None:
    layout = "class x1 y1 x2 y2 x3 y3 x4 y4 score"
    for number, fields, line in rows(file):
        file.line = number
        label, *corners, score = numbers(fields, 10, layout, line)
        if len(fields) > 10 or not label.is_integer():
            raise LabelError(f"expected `{layout}`, or DOTA's files named Task1_<class>.txt.")
        results.add(unquote(file.path.stem), f"{label:.0f}", [score, *corners], file)


def _read_json(file: LabelFile, results: Results) -> None:
    try:
        for image in load_json(file)["images"]:
            for found in image["detections"]:
                values = [float(found["score"]), *np.asarray(found["corners"], float).reshape(8)]
                results.add(str(image["name"]), str(found["class"]), values, file)
    except LabelError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise LabelError(f"is not the JSON that `rotdet predict` writes ({error!r}).") from None


# The first kind that some file's name fits is the one that is read.
_KINDS: dict[str, tuple[str, Callable[[LabelFile, Results], None]]] = {
    "dota": (r"task1_.+\.txt", _read_dota),
    "icdar": (r"res_.+\.txt", _read_icdar),
    "json": (r".+\.json", _read_json),
    "yolo": (r"(?!classes\.|readme\.).+\.txt", _read_yolo),
}


def _files(path: Path) -> Iterator[LabelFile]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.suffix.lower() != ".zip" or path.is_dir():
        yield from map(LabelFile, walk(path) if path.is_dir() else [path])
        return
    with open_zip(path) as archive:
        for name in archive.namelist():
            if name.lower().endswith((".txt", ".json")) and not Path(name).name.startswith("."):
                try:
                    yield LabelFile(path / name, archive.read(name))
                except zipfile.BadZipFile as error:
                    raise InputError(f"{path}: is damaged ({error}). Pack it again.") from None


def read_results(path: Path) -> Results:
    """The detections in a file, a folder or a zip."""
    files = list(_files(path))
    telling = re.compile(r"(task1_|res_|detections\.json)", re.IGNORECASE)
    kinds = {
        found[1].lower(): file.path for file in files if (found := telling.match(file.path.name))
    }
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise InputError(f"{first} and {second} are results of two kinds. Give only one kind.")
    for kind, (pattern, read) in _KINDS.items():
        results = Results(kind=kind)
        seen: dict[str, LabelFile] = {}
        for file in (f for f in files if re.fullmatch(pattern, f.path.name, re.IGNORECASE)):
            if (twin := seen.setdefault(file.path.name.casefold(), file)) is not file:
                raise InputError(f"{twin.path} and {file.path} have one name. Keep one of them.")
            with file.at(None):
                read(file, results)
            file.raise_problems()
        if seen:
            return results
    raise InputError(
        f"{path}: holds no results. Expected Task1_<class>.txt, res_<image>.txt, YOLO's "
        "<image>.txt or rotdet's detections.json."
    )


def group_by_image(
    images: Sequence[str],
    scores: np.ndarray,
    corners: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
) -> dict[str, Detections]:
    """Each image's rows, in their order."""
    members = defaultdict(list)
    for row, image in enumerate(images):
        members[image].append(row)
    everything = Detections(corners, scores, labels, tuple(classes))
    return {image: everything[np.array(own)] for image, own in members.items()}


def _class_numbers(results: Results, classes: Sequence[str]) -> dict[str, int]:
    def key(name: str) -> str:
        return re.sub(r"[\s_-]+", "-", name.casefold())

    exact = {name.casefold(): number for number, name in enumerate(classes)}
    known = {key(name): number for number, name in enumerate(classes)}
    if results.kind == "icdar" and len(classes) == 1:
        known[""] = 0
    if results.kind == "yolo" and not all(map(str.isdigit, classes)):
        known = {str(number): number for number in range(len(classes))}
    return {name: exact.get(name.casefold(), known.get(key(name), -1)) for name in results.sources}


def match_to_samples(
    results: Results, samples: Sequence[Sample], classes: Sequence[str], notes: list[str]
) -> list[Detections]:
    """Each sample's detections, numbered by `classes`. What is left out goes to `notes`."""
    numbering = _class_numbers(results, classes)
    labels = np.array([numbering[name] for name in results.classes], int)
    if strangers := sorted({name for name in results.classes if numbering[name] < 0}):
        if (labels < 0).all():
            name = strangers[0] or "(none)"
            raise InputError(
                f"{results.sources[strangers[0]]}: the class {name!r} is not one of "
                f"{', '.join(classes)}. Give the labels that these results belong to."
            )
        notes.append(f"The labels have no {', '.join(strangers)}: those detections are not scored.")
    scores, corners = results.table()
    index = _image_index(set(results.images), samples, notes)
    images = [index.get(image, "") for image in results.images]
    found = group_by_image(images, scores, corners, labels, classes)
    nothing = Detections.none(classes)
    matched = []
    for sample in samples:
        own = found.get(sample.name, nothing)
        if results.kind == "yolo" and len(own) and own.corners.max() <= 2:
            if sample.size is None:
                raise InputError(f"{sample.label_file}: YOLO results need its image, for the size.")
            own = dataclasses.replace(own, corners=own.corners * sample.size)
        matched.append(own[own.labels >= 0])
    return matched


def _image_index(names: set[str], samples: Sequence[Sample], notes: list[str]) -> Mapping[str, str]:
    """The sample that each name in the results means."""
    known = {sample.name.casefold(): sample.name for sample in samples}
    index = {}
    for name in names:
        key = name.casefold()
        bare = key.rpartition(".")[0] if key.endswith(IMAGE_SUFFIXES) else key
        if meant := known.get(key) or known.get(bare):
            index[name] = meant
    if strangers := sorted(names - index.keys()):
        if not index or any(TILE_NAME.fullmatch(name) for name in strangers):
            tiled = TILE_NAME.fullmatch(strangers[0])
            fix = "Join the tiles with `rotdet merge` first." if tiled else "Check --split."
            raise InputError(
                f"The results name images such as {strangers[0]!r}, but the labels have names "
                f"such as {samples[0].name!r}. {fix}"
            )
        notes.append(f"{len(strangers)} images, such as {strangers[0]!r}, are not in this split.")
    return index
