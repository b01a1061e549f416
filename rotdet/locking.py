"""Keeps two processes from writing to one folder."""

import contextlib
import errno
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
from etils import epath

from rotdet import buckets
from rotdet.errors import InputError

# How file systems without locks answer, such as Lustre and NFS as some clusters mount them.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def _take_over(folder: Path | epath.Path) -> Callable[[], None]:
    owner, token = folder / ".owner", uuid.uuid4().hex
    owner.write_text(token)

    def check() -> None:
        if owner.read_text() != token:
            raise InputError(f"{folder}: another run has taken it over, so this one stops.")

    return check


def _lock(folder: Path, wait: bool) -> filelock.BaseFileLock | None:
    # filelock's own substitute for a lock is a marker file, which outlives a killed process.
    lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise InputError(f"{folder}: another run is using it. Wait, or choose another.") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None
    return lock


@contextlib.contextmanager
def held(folder: Path | epath.Path, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Makes `folder` and holds it against other processes. Yields a check to call before writing.

    A folder that is already held is refused, or waited for. The system frees the lock of a process
    that is killed. Buckets and some file systems have no locks: there the newest process takes the
    folder over, and the check stops the older one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = None if buckets.is_remote(folder) else _lock(Path(folder), wait)
    if lock is None:
        yield _take_over(folder)
        return
    try:
        yield lambda: None
    finally:
        lock.release()
