"""Lets a run save before it obeys Ctrl-C or SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the signal received, or 0. A second Ctrl-C is not deferred."""
    received = 0

    def note(number: int, _: object) -> None:
        nonlocal received
        if received == number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may set handlers.
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield lambda: received


def obey(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
