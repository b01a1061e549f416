"""Paths that may lie in a bucket, such as gs://name/runs, for code that needs local files."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


@contextlib.contextmanager
def local_copy(path: epath.Path) -> Iterator[Path]:
    if not is_remote(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        path.copy(Path(folder, path.name))
        yield Path(folder, path.name)


def copy_folder(source: epath.PathLike, target: epath.PathLike) -> None:
    epath.Path(target).mkdir(parents=True, exist_ok=True)
    for path in epath.Path(source).iterdir():
        if path.is_dir():
            copy_folder(path, epath.Path(target, path.name))
        else:
            path.copy(epath.Path(target, path.name), overwrite=True)
