"""Plain text tables."""

from collections.abc import Iterable, Sequence

from rotdet.console import printable


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """The first column to the left, the others to the right, and a blank line after."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print()
