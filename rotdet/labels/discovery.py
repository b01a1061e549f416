"""Finds the label files and images behind a path, and tells their format."""

import dataclasses
import hashlib
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from rotdet.errors import InputError
from rotdet.files import cache_folder
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels.formats import FORMATS, yolo
from rotdet.labels.formats.base import MAX_FILE_BYTES, LabelFile
from rotdet.labels.formats.rows import first_rows

# Official downloads also hold upright boxes and masks, under the same names as the real files.
_EXTRAS = re.compile(r"_hbb$|task2_gt$|^horizontal bounding boxes$|^landmask$|^segmentations$")
_NOT_LABELS = re.compile(r"(readme|licen[cs]e|classes|predefined_classes|sysdata)(\..*)?$")
_YAML = (".yaml", ".yml")
_MOST_FILES_SAMPLED = 40
_MAX_EXPANSION = 200  # A zip of labels and images expands by far less.


@dataclasses.dataclass(frozen=True)
class Listing:
    root: Path
    files: list[Path]
    description: yolo.Description | None
    extras: Sequence[Path] = ()  # Folders that were passed over.

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    def candidates(self, suffix: str) -> list[Path]:
        return [
            path for path in self.with_suffix(suffix) if not _NOT_LABELS.match(path.name.lower())
        ]


def walk(folder: Path) -> list[Path]:
    """Every file below `folder` but hidden ones and those of rotdet's own runs."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real, base = os.path.realpath(parent), Path(parent)
        if real in visited or (base != folder and "run.json" in names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files += [base / name for name in sorted(names) if not name.startswith(".")]
    return files


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(f"{path}: not a complete zip file. Download or pack it again.") from None
    expanded = sum(member.file_size for member in archive.infolist())
    if expanded > max(1 << 28, _MAX_EXPANSION * path.stat().st_size):
        raise InputError(f"{path}: expands over {_MAX_EXPANSION} times. Unpack it yourself.")
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path}: needs a password. Unpack it yourself.")
    return archive


def _unpacked(path: Path) -> Path:
    with open_zip(path) as archive:
        members = [(item.filename, item.CRC, item.file_size) for item in archive.infolist()]
        key = hashlib.sha256(repr(members).encode()).hexdigest()[:24]
        folder = cache_folder() / "zips" / key / path.name
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            try:
                archive.extractall(draft)
                if not folder.exists():
                    draft.rename(folder)
            except zipfile.BadZipFile as error:
                raise InputError(
                    f"{path}: is damaged ({error}). Download or pack it again."
                ) from None
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def _only_description(paths: Iterable[Path]) -> yolo.Description | None:
    found = [description for path in paths if (description := yolo.describe(path))]
    if any(other.names != found[0].names for other in found):
        names = " and ".join(str(description.path) for description in found[:2])
        raise InputError(f"{names} name different classes. Give the one you mean as the data.")
    return found[0] if found else None


def list_data(path: Path) -> Listing:
    """The files of a data set given as a folder, a zip, a YAML file or one file of labels."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        root = path if path.is_dir() else _unpacked(path)
        everything = walk(root)
        folders = {file.parent for file in everything}
        extras = {
            f for f in folders if any(_EXTRAS.search(n.lower()) for n in f.parts[len(root.parts) :])
        }
        files = [file for file in everything if file.parent not in extras]
        yamls = (file for file in files if file.name.lower().endswith(_YAML))
        return Listing(root, files, _only_description(yamls), sorted(extras))
    if path.suffix.lower() in _YAML:
        description = yolo.describe(path)
        if description is None or not any(description.splits.values()):
            raise InputError(f"{path}: needs `names`, and a `train`, `val` or `test` that exists.")
        named = description.folders()
        files = sorted({file for folder in named for file in walk(folder)})
        return Listing(Path(os.path.commonpath([path.resolve(), *named])), files, description)
    root = path.parent
    if root.resolve().name.lower() in ("annotations", "labels", "labeltxt"):
        root, path = root.resolve().parent, root.resolve() / path.name
    images = [file for file in walk(root) if file.suffix.lower() in IMAGE_SUFFIXES]
    return Listing(root, [path, *images], None)


def recognise(listing: Listing) -> list[str]:
    """The format of the files of each suffix that holds labels."""
    found: dict[str, str] = {}
    samples: dict[str, list[LabelFile]] = {}
    for name, candidate in FORMATS.items():
        suffix = candidate.suffix
        if suffix not in samples:
            paths = listing.candidates(suffix)
            if suffix != ".gt":
                paths = [path for path in paths if 0 < os.path.getsize(path) <= MAX_FILE_BYTES]
            samples[suffix] = list(map(LabelFile, paths[:: len(paths) // _MOST_FILES_SAMPLED + 1]))
        if suffix not in found and candidate.recognises(samples[suffix]):
            found[suffix] = name
    if found:
        return list(found.values())
    # Text that fits no format is read as the likeliest one, whose errors name the line.
    stems = {image.stem.casefold() for image in listing.with_suffix(*IMAGE_SUFFIXES)}
    paired = any(path.stem.casefold() in stems for path in listing.candidates(".txt"))
    if paired or any(len(row) > 4 for row in first_rows(samples[".txt"])):
        return ["yolo" if listing.description else "dota"]
    return []
