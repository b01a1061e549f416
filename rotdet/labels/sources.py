"""Reads one path of a data set: its images, its labels and its lists of images.

Every image and label file that it does not keep is named in a problem, with the reason.
"""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.labels.discovery import Listing
from rotdet.labels.formats.base import LabelFile
from rotdet.labels.image_lists import ImageList, read_list
from rotdet.labels.pairing import Entry, ImageFile, copies_in_splits, stem_key
from rotdet.labels.recognition import label_candidates, read_labels, suffix_of
from rotdet.outputs import written_by

# Folders in official downloads, whose files have the same names as the real labels or lists.
_EXTRAS = re.compile(
    r"(_hbb|task2_gt|/horizontal bounding boxes|/landmask|/segmentations"
    r"|/imagesets/(layout|segmentation|action))/"
)
_ULTRALYTICS_OUTPUT = re.compile(r"/runs/(obb|detect|segment|pose)/")
_OTHER_IMAGES = (".gif", ".heic", ".heif", ".avif", ".jp2", ".jfif", ".jxl", ".dcm", ".img", ".ntf")
_OTHER_LABELS = (".jsonl", ".ndjson", ".kml", ".kmz", ".mat", ".xlsx", ".tfrecord", ".parquet")


@dataclasses.dataclass(eq=False)
class Source:
    listing: Listing
    images: list[ImageFile]
    entries: list[Entry] = dataclasses.field(default_factory=list)
    map_files: list[LabelFile] = dataclasses.field(default_factory=list)  # Not yet placed.
    lists: list[ImageList] = dataclasses.field(default_factory=list)
    unread: list[Path] = dataclasses.field(default_factory=list)
    predicted: Collection[Path] = ()  # Label files that are just as `predict` wrote them.

    def is_predicted(self, file: Path) -> bool:
        return bool(self.predicted) and file in self.predicted

    def among(self, *splits: str | None) -> list[Entry]:
        return [entry for entry in self.entries if entry.split in splits]

    def drop(self, entries: Collection[Entry], what: str, fix: str = "") -> list[Problem]:
        files = list(dict.fromkeys(entry.file for entry in self.entries if entry in entries))
        self.entries = [entry for entry in self.entries if entry not in entries]
        return Problem.about(files, what, fix)


def without_extras(listing: Listing, problems: list[Problem]) -> Listing:
    """Passes over folders that are for other tasks than the labels beside them."""
    folders = defaultdict(list)
    for file in listing.files:
        folders[os.path.dirname(file)].append(file)
    depth = len(listing.root.parts)
    below = {folder: f"/{'/'.join(Path(folder).parts[depth:])}/".lower() for folder in folders}
    runs = {folder for folder in folders if _ULTRALYTICS_OUTPUT.search(below[folder])}
    extras = runs | {folder for folder in folders if _EXTRAS.search(below[folder])}
    if not extras:
        return listing
    others = [file for folder in folders.keys() - extras for file in folders[folder]]
    stems = {stem_key(file.name) for file in label_candidates(others, set())}
    dropped: set[Path] = set()
    for folder in sorted(extras) if stems else ():
        files = folders[folder]
        if folder in runs or any(stem_key(file.name) in stems for file in files):
            kind = "Ultralytics' output" if folder in runs else "upright boxes, masks or poses"
            message = f"skipped: its name says {kind}."
            problems.append(Problem(Path(folder), None, message, files=files))
            dropped.update(files)
    return dataclasses.replace(listing, files=[f for f in listing.files if f not in dropped])


def _without_predictions(
    paths: list[Path], predicted: Collection[Path], problems: list[Problem]
) -> list[Path]:
    """A folder of pre-labels that nobody has touched is no part of the labels around it."""
    touched = {path.parent for path in paths if path not in predicted} if predicted else ()
    if not touched:
        return paths
    untouched = [path for path in paths if path.parent not in touched]
    what = "pre-labels in a folder where none was corrected are left out"
    problems += Problem.about(untouched, what, "To use them, give their folder with --data.")
    return [path for path in paths if path.parent in touched]


def _converted_originals(source: Source) -> set[Entry]:
    """Labels in other formats that a converter left beside the YOLO labels of a YAML file."""
    if len({entry.format for entry in source.entries}) < 2:
        return set()
    named = {folder for found in source.listing.descriptions for folder in found.folders}
    folders = {entry.file.parent for entry in source.entries if entry.format == "yolo"}
    described = {f for f in folders if not named.isdisjoint((f.resolve(), *f.resolve().parents))}
    unlabelled = Counter(image.stem for image in source.images)
    unlabelled.subtract(
        e.stem
        for e in source.entries
        if e.format == "yolo" and e.file.parent in described and e.file not in source.predicted
    )
    return {e for e in source.entries if e.format != "yolo" and unlabelled.get(e.stem, 1) <= 0}


def read_source(
    source: Source, requested: str | None, image_stems: set[str], optional: bool
) -> list[Problem]:
    """Fills in `source`. An `optional` format applies only if some labels can be read in it."""
    listing, problems = source.listing, list[Problem]()
    everything = label_candidates(listing.files, image_stems)
    source.predicted = written_by(everything, "predict")
    paths = _without_predictions(everything, source.predicted, problems)
    reading = read_labels(paths, listing, requested, image_stems)
    if problems and not (reading.labels or reading.map_files):
        paths, problems = everything, []
        reading = read_labels(paths, listing, requested, image_stems)
    has_objects = reading.map_files or any(labels.names for labels, _ in reading.labels)
    if requested and optional and not has_objects:
        reading = read_labels(paths, listing, requested := None, image_stems)
    problems += reading.problems
    source.map_files = reading.map_files
    source.entries = [Entry.below(listing.root, *found) for found in reading.labels]

    stems = image_stems | {entry.stem for entry in source.entries}
    for path in reading.unread:
        if suffix_of(path.name) == ".txt" and (found := read_list(path, stems)):
            source.lists.append(found)
        else:
            source.unread.append(path)
    kind = f"{requested} labels" if requested else "labels in a known format"
    problems += Problem.about(source.unread, f"files with no {kind} are left out")
    for suffixes, what, fix in (
        (_OTHER_IMAGES, "images of a type that is not read", "Save them as PNG, JPEG or TIFF."),
        (_OTHER_LABELS, "files of a type that is not read", ""),
        ((".zip",), "zips inside the data", "Unpack them, or give each with --data."),
    ):
        files = [file for file in listing.files if file.name.lower().endswith(suffixes)]
        problems += Problem.about(files, f"{what} are left out", fix)
    problems += [Problem(d.path, None, note) for d in listing.descriptions for note in d.notes]

    if copies := copies_in_splits(source.entries, bool(source.lists)):
        problems += source.drop(copies, "copies of other label files are left out")
    if originals := _converted_originals(source):
        what = "labels that those of the YAML file replace are left out"
        problems += source.drop(originals, what)
    return problems
