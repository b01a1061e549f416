"""Decides which files a command may replace, and writes them.

A command replaces only what the same command wrote and nobody has edited since. A hidden record
in each output folder tells which files those are. A file is entered there before it takes its
place, so the record is right wherever a command is killed.
"""

import contextlib
import functools
import json
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rotdet.errors import InputError
from rotdet.files import put_in_place, replacing

_RECORD = ".rotdet-output.json"  # One JSON object to a line, from file names to `_Entry` lists.
_DRAFT = ".rotdet-draft-"
_SPARE_ENTRIES = 1000  # How many outdated entries a record may gather before it is tidied.


class _Entry(NamedTuple):
    """A file as it was written. rotdet 0.2 recorded only the first two fields."""

    size: int
    mtime_ns: int
    checksum: int | None = None
    command: str | None = None
    drawing: bool = True


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def _describes(entry: _Entry, path: Path) -> bool:
    if not path.is_file() or path.stat().st_size != entry.size:
        return False
    if entry.checksum is None:
        return path.stat().st_mtime_ns == entry.mtime_ns
    return _checksum(path) == entry.checksum


def _read_record(folder: Path) -> dict[str, list[_Entry]]:
    """Each name's entries, newest last. A damaged line vouches for nothing."""
    entries = defaultdict(list)
    with contextlib.suppress(OSError):
        for line in (folder / _RECORD).read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
                for name, fields in json.loads(line).items():
                    entries[name].append(_Entry(*fields))
    return entries


def without_drawings(paths: Iterable[Path]) -> list[Path]:
    """`paths` without the pictures that rotdet drew, which are never input."""
    record_of = functools.cache(_read_record)

    def is_drawing(path: Path) -> bool:
        if not path.name.lower().endswith((".jpg", ".png")):
            return False
        entries = record_of(path.parent).get(path.name, ())
        return any(entry.drawing and entry.size == path.stat().st_size for entry in entries)

    return [path for path in paths if not is_drawing(path)]


def written_by(paths: Iterable[Path], command: str) -> set[Path]:
    """Those of `paths` that `command` put in an output folder or below it, as it wrote them."""

    @functools.cache
    def records_above(folder: str) -> list[tuple[str, dict[str, list[_Entry]]]]:
        real = Path(folder).resolve()
        found = ((above, _read_record(above)) for above in (real, *real.parents))
        return [(real.relative_to(above).as_posix(), record) for above, record in found if record]

    return {
        path
        for path in paths
        for below, record in records_above(os.path.dirname(path))
        for entry in record.get(f"{below}/{path.name}".removeprefix("./"), ())
        if entry.command == command and _describes(entry, path)
    }


class Outputs:
    """Writes `command`'s files in `folder`. Each appears whole or not at all.

    Names are relative to the folder, with "/" between their parts. Those given as `names` are
    checked at once, so that a refusal comes before the work; any other is checked as it is written.
    With `alone`, the folder may hold no other file, as when it is to be a data set.
    """

    def __init__(
        self, folder: Path, command: str, names: Collection[str] = (), *, alone: bool = False
    ) -> None:
        self.folder, self._command = folder, command
        self._entries = _read_record(folder)
        self._written: dict[str, int] = {}  # Checksums, from this run.
        self.check(names)
        if alone:
            self._refuse_others(set(names))
        with self._explaining_failure():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _RECORD).touch()
            if sum(map(len, self._entries.values())) > 2 * len(self._entries) + _SPARE_ENTRIES:
                self._tidy_record()

    def owns(self, name: str) -> bool:
        """Whether this command wrote that file, and it is still as it was written."""
        return any(
            entry.command in (None, self._command) and _describes(entry, self.folder / name)
            for entry in reversed(self._entries.get(name, ()))
        )

    def check(self, names: Iterable[str]) -> None:
        """Raises unless each of these files is absent or may be replaced."""
        for name in names:
            if os.path.lexists(self.folder / name) and not self.owns(name):
                edited = any(e.command == self._command for e in self._entries.get(name, ()))
                why = "has been edited" if edited else f"is not from `rotdet {self._command}`"
                raise InputError(
                    f"{self.folder / name}: {why}, and would be overwritten. "
                    "Write somewhere else, or move that file."
                )

    @contextlib.contextmanager
    def writing(self, name: str, *, drawing: bool = False) -> Iterator[Path]:
        """A path with the same suffix to write to, which becomes `name` once it is complete.

        A `drawing` is a picture for people to look at. It must lie directly in the folder.
        """
        path = self.folder / name
        # The same draft's name on every run, so that one left by a killed command is cleared away.
        draft = path.with_name(f"{_DRAFT}{zlib.crc32(os.fsencode(name)):08x}{path.suffix}")
        with self._explaining_failure():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.unlink(missing_ok=True)
            try:
                yield draft
                status, checksum = draft.stat(), _checksum(draft)
                if self._written.get(name) == checksum:
                    return  # Nothing new, and someone may have begun to edit the file.
                self.check([name])
                entry = _Entry(status.st_size, status.st_mtime_ns, checksum, self._command, drawing)
                self._entries[name].append(entry)
                with (self.folder / _RECORD).open("a", encoding="ascii") as record:
                    record.write("\n" + json.dumps({name: entry}))
                put_in_place(draft, path)
                self._written[name] = checksum
            finally:
                draft.unlink(missing_ok=True)

    def write(self, name: str, content: str | bytes | Path) -> None:
        """Writes text as UTF-8, or bytes, or a copy of the file at a path."""
        with self.writing(name) as draft:
            if isinstance(content, Path):
                shutil.copyfile(content, draft)
            else:
                draft.write_bytes(content.encode() if isinstance(content, str) else content)

    def draw(self, name: str, picture: Any) -> None:
        """Saves a Pillow image as a drawing."""
        with self.writing(name, drawing=True) as draft:
            picture.save(draft, quality=90)

    def remove(self, name: str) -> None:
        """Deletes what this command wrote under that name. Any other file stays."""
        if self.owns(name):
            (self.folder / name).unlink()
            self._written.pop(name, None)

    def _refuse_others(self, names: set[str]) -> None:
        for path in self.folder.rglob("*"):
            name = path.relative_to(self.folder).as_posix()
            if name not in names and not path.name.startswith(".") and not path.is_dir():
                raise InputError(
                    f"{self.folder}: holds other files, such as {name}. "
                    "Name a new folder, or empty it."
                )

    def _tidy_record(self) -> None:
        for name, entries in self._entries.items():
            entries[:] = [e for e in set(entries) if _describes(e, self.folder / name)][:1]
        current = {name: entries[0] for name, entries in self._entries.items() if entries}
        with replacing(self.folder / _RECORD) as draft:
            draft.write_text(json.dumps(current), "ascii")

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
            why = "a file stands where a folder is needed" if in_the_way else error.strerror
            where = f" at {error.filename}" if error.filename else ""
            raise InputError(
                f"{self.folder}: could not be written{where}: {why or error}. "
                "Put that right, or write somewhere else."
            ) from None
