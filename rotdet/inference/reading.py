"""Reads images on other threads while the network runs."""

import collections
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def read_ahead[T](items: Iterator[T]) -> Generator[T]:
    """`items`, each made on one other thread while the one before it is in use."""

    def read() -> Generator[Any]:
        with ThreadPoolExecutor(1) as pool:
            try:
                coming = pool.submit(next, items, None)
                yield None
                while (item := coming.result()) is not None:
                    coming = pool.submit(next, items, None)
                    yield item
            finally:
                # GDAL's settings belong to the thread that opened the file.
                pool.submit(getattr(items, "close", lambda: None))

    next(reader := read())  # Starts the first item now, and lets `close` reach the `finally`.
    return reader


def read_together[T](groups: Iterable[tuple[Iterator[T], bool]], threads: int) -> Generator[T]:
    """The items of each group in turn, with up to `threads` groups begun.

    Each comes with whether it may wait. One that may not is finished before the next is asked for.
    """
    begun: collections.deque[Generator[T]] = collections.deque()
    try:
        for items, may_wait in groups:
            if may_wait and threads > 1:
                begun.append(read_ahead(items))
                if len(begun) == threads:
                    yield from begun.popleft()
                continue
            while begun:
                yield from begun.popleft()
            yield from items
        while begun:
            yield from begun.popleft()
    finally:
        for reader in begun:
            reader.close()
