"""Plain text tables."""

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Users' text without the characters that would steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """The first column to the left, the others to the right, and a blank line after."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print()
