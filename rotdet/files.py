"""Where rotdet keeps files, and how it names and writes them."""

import contextlib
import csv
import io
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_LONGEST_NAME = 230  # In bytes. File systems allow 255.
# Besides some characters, Windows refuses a final dot or space, and the names of its devices.
_UNSAFE = re.compile(
    r'[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]\Z|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|\Z)).', re.IGNORECASE
)


def cache_folder() -> Path:
    """`$ROTDET_CACHE`, or `rotdet` in the user's cache folder. Safe to delete."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ROTDET_CACHE") or Path(user_cache) / "rotdet")


def escape_name(text: str) -> str:
    """`text` as one file name on any system, with room left for a suffix.

    `urllib.parse.unquote` undoes it, unless it was too long and lost its middle to a checksum.
    """
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text)
    encoded = name.encode(errors="replace")
    if len(encoded) <= _LONGEST_NAME:
        return name
    start, end = (part.decode(errors="ignore") for part in (encoded[:100], encoded[-40:]))
    return f"{start}~{zlib.crc32(encoded):08x}~{end}"


def put_in_place[AnyPath: Any](draft: AnyPath, path: AnyPath) -> None:
    """Renames `draft`. Windows refuses that while a virus scanner has either file open."""
    for pause in (0.05, 0.1, 0.2, 0.4, 0.8, 1.6):
        with contextlib.suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


@contextlib.contextmanager
def replacing[AnyPath: Any](path: AnyPath) -> Iterator[AnyPath]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def drafts_of(path: Path) -> Iterator[Path]:
    """What `replacing` left behind in processes that were killed."""
    return (p for p in path.parent.glob(f".*.{path.name}") if p.name.split(".")[1].isdigit())


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A table. Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()
