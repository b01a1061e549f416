"""Settings for the whole process, which suit a command but not a library."""

import ctypes
import io
import logging
import platform
import sys

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """On a CPU, XLA frees its buffers at each step, and mapping them anew takes a tenth of it."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)


def quieten_libraries() -> None:
    """Orbax logs the traceback of each error that it also raises, and rotdet then explains."""
    logging.getLogger("absl").addFilter(lambda record: record.levelno > logging.ERROR)


def write_utf8() -> None:
    """On Windows, output that goes to a file or a pipe would fail on most alphabets."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
