"""Finds the files behind a path: a folder, a zip, a YAML file or one file of labels."""

import contextlib
import dataclasses
import errno
import hashlib
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.errors import InputError
from rotdet.files import cache_folder
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels.descriptions import YAML_SUFFIXES, Description, describe
from rotdet.outputs import without_drawings

_MAX_EXPANSION = 200  # A zip of labels and images expands by far less.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError)


@dataclasses.dataclass(frozen=True, eq=False)
class Listing:
    path: Path  # As it was given.
    root: Path  # The names of the folders below this tell splits and pair files.
    files: list[Path]
    descriptions: list[Description]
    is_one_file: bool = False  # Then `files` also has the images near it, which it need not label.


def _is_workdir(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        record = (folder / "run.json").read_bytes()
        return b'"format_version"' in record and b'"rotdet"' in record
    return False


def walk(folder: Path, problems: list[Problem] | None = None) -> list[Path]:
    """Every file below `folder` but hidden ones, and rotdet's own workdirs and drawings."""
    files: list[Path] = []
    visited, problems = set(), [] if problems is None else problems

    def note(error: OSError) -> None:
        problems.append(Problem(Path(error.filename), None, f"skipped: {error.strerror}."))

    for parent, folders, names in os.walk(folder, onerror=note, followlinks=True):
        real, base = os.path.realpath(parent), Path(parent)
        if base != folder and "run.json" in names and _is_workdir(base):
            problems.append(Problem(base, None, "skipped: it is a workdir of rotdet."))
            visited.add(real)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found = [base / name for name in sorted(names) if not name.startswith(".")]
        # Only a folder with a hidden file can hold the record of what rotdet drew.
        kept = found if len(found) == len(names) else without_drawings(found)
        if len(kept) < len(found):
            problems += Problem.about(sorted({*found} - {*kept}), "rotdet's drawings are left out")
        files += kept
    return files


@contextlib.contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """A zip whose faults, also those found while reading from it, are an `InputError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            expanded = sum(member.file_size for member in archive.infolist())
            if expanded > max(1 << 28, _MAX_EXPANSION * path.stat().st_size):
                raise InputError(
                    f"{path}: expands over {_MAX_EXPANSION} times. Unpack it yourself."
                )
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise InputError(f"{path}: needs a password. Unpack it yourself.")
            yield archive
    except NotImplementedError:
        raise InputError(
            f"{path}: uses a compression, such as Deflate64, that Python lacks. Unpack it yourself."
        ) from None
    except (*_ZIP_FAULTS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk's fault. Damaged bzip2 data and bad offsets are the zip's.
        raise InputError(f"{path}: is damaged or incomplete. Download or pack it again.") from None


def _unpacked(path: Path) -> Path:
    """The zip's files, in the cache."""
    with open_zip(path) as archive:
        members = [(item.filename, item.CRC, item.file_size) for item in archive.infolist()]
        key = hashlib.sha256(repr(members).encode()).hexdigest()[:24]
        folder = cache_folder() / "zips" / key / path.name
        if folder.exists():
            return folder
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            try:
                archive.extractall(draft)
                if not folder.exists():  # Another process may have been quicker.
                    draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        except OSError as error:
            if error.errno in (None, errno.EINVAL):
                raise
            raise InputError(
                f"{path}: could not be unpacked in {cache_folder()}: {error.strerror}. Set "
                "ROTDET_CACHE to a folder that can be written to, or unpack it yourself."
            ) from None
    return folder


def _walk_all(folders: set[Path], problems: list[Problem]) -> list[Path]:
    outermost = [f for f in sorted(folders) if folders.isdisjoint(f.parents) and f.is_dir()]
    return sorted(file for folder in outermost for file in walk(folder, problems))


def _common_root(paths: list[Path]) -> Path:
    try:
        return Path(os.path.commonpath(paths))
    except ValueError:  # They are on different drives.
        return Path()


def list_data(path: Path, problems: list[Problem]) -> Listing:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        root = path if path.is_dir() else _unpacked(path)
        files = walk(root, problems)
        yamls = [file for file in files if file.name.lower().endswith(YAML_SUFFIXES)]
        descriptions = [found for file in yamls if (found := describe(file, within=root))]
        return Listing(path, root, files, descriptions)
    if path.suffix.lower() in YAML_SUFFIXES:
        description = describe(path)
        if description and description.fault and not description.splits:
            raise InputError(f"{path}: {description.fault}")
        if description is None or not description.splits:
            raise InputError(
                f"{path}: needs `names`, and a `train`, `val` or `test` that exists. "
                "Correct those paths, or give the folder of the data instead."
            )
        root = _common_root([path.resolve(), *description.folders])
        return Listing(path, root, _walk_all(description.folders, problems), [description])
    root, file = path.parent, path
    if root.resolve().name.lower() in ("annotations", "labels", "labeltxt"):
        root, file = root.resolve().parent, root.resolve() / path.name
    images = [image for image in walk(root) if image.name.lower().endswith(IMAGE_SUFFIXES)]
    return Listing(path, root, [file, *images], [], is_one_file=True)
