"""Tables for terminals and notebooks. The first row is the heading."""

import html
from collections.abc import Iterable, Sequence

from rotdet.console import printable

type Rows = Iterable[Sequence[object]]


def text_table(rows: Rows) -> str:
    """The first column to the left, and the others to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    )


def html_element(tag: str, text: object) -> str:
    """Notebooks typeset what lies between two dollar signs, unless an element separates them."""
    return f"<{tag}>{html.escape(printable(text)).replace('$', '<span>$</span>')}</{tag}>"


def html_table(rows: Rows) -> str:
    heading, *body = (
        "<tr>" + "".join(html_element("td" if index else "th", cell) for cell in row) + "</tr>"
        for index, row in enumerate(rows)
    )
    return f"<table><thead>{heading}</thead><tbody>{''.join(body)}</tbody></table>"
