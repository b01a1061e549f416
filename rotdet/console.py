"""Messages and progress, on standard error."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Iterable, Iterator

_SECONDS_BETWEEN_LINES = 15


_muted = contextvars.ContextVar("muted", default=False)


def printable(text: object) -> str:
    """Users' text without the characters that would steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(message: str) -> None:
    if not _muted.get():
        print(printable(message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def muted(mute: bool) -> Iterator[None]:
    token = _muted.set(mute)
    try:
        yield
    finally:
        _muted.reset(token)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(fraction, detail)`: a bar on a terminal, occasional plain lines elsewhere."""
    if sys.stderr.isatty() and not _muted.get():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        texts = [
            TextColumn(text, markup=False)
            for text in ("{task.fields[title]}", "{task.description}")
        ]
        columns = texts[0], BarColumn(20), TaskProgressColumn(), texts[1]
        console = Console(stderr=True, soft_wrap=True)
        with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task("", total=1, title=title)
            yield lambda done, detail: bar.update(task, completed=done, description=detail)
        return
    last = time.monotonic()

    def update(done: float, detail: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"{title} {done:4.0%}  {detail}")

    yield update


@contextlib.contextmanager
def counting(title: str, total: int) -> Iterator[Callable[[float], None]]:
    """Yields `update(done)` for a job of `total` items, showing the time left."""
    start = time.monotonic()
    with progress(title) as show:

        def update(done: float) -> None:
            left = (time.monotonic() - start) * (total - done) / done
            count = f"{int(done)} of {total}, " if total > 1 else ""
            show(done / total, f"{count}{duration(left)} left")

        yield update


def tracked[T](items: Iterable[T], total: int, title: str) -> Iterator[T]:
    """`items`, with progress shown as they are used."""
    with counting(title, total) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done)
