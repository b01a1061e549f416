"""Prints a table with a blank line after it."""

from rotdet.tables import Rows, text_table


def print_table(rows: Rows) -> None:
    print(text_table(rows), end="\n\n")
