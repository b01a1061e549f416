"""Lines of numbers in text files, as people save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

from rotdet.labels.formats.base import MAX_FILE_BYTES, LabelError, LabelFile

_SEPARATORS = str.maketrans(',;|"\xa0', "     ")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r'"?-?\d+,\d+"?')
_GROUPED = re.compile(r"""\s*"?-?\d{1,3}([ \xa0\u202f\u2009'\u2019]\d{3})+([.,]\d+)?"?\s*""")
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A)")
_OTHER_SEPARATOR = re.compile(r"[,;|\t]")
_LONGEST_LINE = 100_000
_TITLE_LINES = 10
_METADATA = ("imagesource", "gsd", "acquisition")
_COORDINATE_NAME = re.compile(r"[xy]_?[0-4]")
_FLAGS = {"false": False, "no": False, "true": True, "yes": True}


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def _has_four_numbers(fields: list[str]) -> bool:
    return len(list(itertools.islice(filter(_NUMBER.fullmatch, fields), 4))) == 4


def _check_header(fields: list[str], line: int) -> None:
    axes = [name for field in fields if _COORDINATE_NAME.fullmatch(name := field.lower())]
    in_order = sorted(axes, key=lambda name: name[::-1])
    if len(axes) == 8 and axes != in_order:
        raise LabelError(
            f"the columns are {' '.join(axes)}; order them {' '.join(in_order)}.", line
        )


def rows(file: LabelFile, comments: bool = True) -> Iterator[tuple[int, list[str], str]]:
    """The number, fields and text of each line, without blanks, comments and heading lines.

    With `comments` off, a line that begins with # is a row if it holds numbers.
    """
    if "\0" in file.text:
        raise LabelError("is not UTF-8 text. Save it as UTF-8.")
    text = file.text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    started, heading = False, None
    lines = zip(text.split("\n"), text.translate(_SEPARATORS).split("\n"), strict=True)
    for number, (line, spaced) in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            raise LabelError(
                f"has a line of over {_LONGEST_LINE:,} characters; expected one object.", number
            )
        fields = spaced.split()
        if not fields:
            continue
        if fields[0][0] == "#" and not _SPREADSHEET_ERROR.match(fields[0]):
            if comments or sum(map(is_number, fields)) < 8:
                continue
        elif not started and not _has_four_numbers(fields):
            if fields[0].lower().startswith(_METADATA):
                continue
            if not is_number(fields[0]) or all(map(str.isalpha, fields[1:] or "0")):
                _check_header(fields, number)
                if sum(map(bool, map(_COORDINATE_NAME.fullmatch, spaced.lower().split()))) < 8:
                    heading = heading or number
                    file.note("skipped a heading line.", number)
                continue
        started = True
        yield number, fields, line
    if heading and not started:
        raise LabelError("holds text but no labels. Empty it if the image has no objects.", heading)


def first_rows(files: Sequence[LabelFile]) -> list[list[str]]:
    """A few rows of each readable file, to tell the format by."""
    found = []
    for file in files:
        trial = LabelFile(file.path, file.content[:4096].rpartition(b"\n")[0] or file.content)
        with trial.at(None):
            found += [fields for _, fields, _ in itertools.islice(rows(trial), 5)]
    return found


def _column_names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def csv_header(text: str, needed: Sequence[str]) -> tuple[int, str] | None:
    """The number of the line that names the `needed` columns, and its separator."""
    for number, line in enumerate(text[:10_000].splitlines()[:_TITLE_LINES], 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if set(needed) <= set(_column_names(cells)):
                return number, separator
    return None


def csv_rows(file: LabelFile, needed: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The line of each row of a table, and its cells under their columns' names in lower case."""
    if (found := csv_header(file.text, needed)) is None:
        raise LabelError(f"needs a first row that names the columns {', '.join(needed)}.")
    start, separator = found
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    text = io.StringIO(file.text, newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    columns: list[str] = []
    try:
        for cells in reader:
            if (line := reader.line_num) == start:
                columns = _column_names(cells)
                if repeated := [name for name in needed if columns.count(name) > 1]:
                    raise LabelError(f"has two columns named {repeated[0]}. Remove one.", start)
            elif columns and any(map(str.strip, cells)) and _column_names(cells) != columns:
                if len(cells) < len(columns) or any(cells[len(columns) :]):
                    file.note(f"has {len(cells)} cells for {len(columns)} columns.", line, True)
                else:
                    yield line, dict(zip(columns, cells, strict=False))
    except csv.Error:
        raise LabelError("is not valid CSV. Check its quotes.", reader.line_num) from None


def _refuse_split_numbers(line: str, count: int) -> None:
    """A decimal comma or a space between thousands would make two fields of one number."""
    if "," in line:
        cells = re.split(r"[\s;|]+", line.strip())
        spaced = len(cells) >= count and cells[0].count(",") < 3
        if (spaced and any(map(_DECIMAL_COMMA.fullmatch, cells[:count]))) or (
            line.count('"') > 2 and re.search(r'"-?\d+,[\d.]+"', line)
        ):
            raise LabelError("has commas inside numbers. Write 1234.5, not 1234,5 or 1,234.5.")
    for separator in ",;|\t" if line.isascii() else ",;|\t ":
        if line.count(separator) >= count - 1 and any(
            map(_GROUPED.fullmatch, line.split(separator)[:count])
        ):
            raise LabelError("has spaces or marks inside numbers. Write 1234, not 1 234.")


def numbers(fields: Sequence[str], count: int, layout: str, line: str = "") -> list[float]:
    """The first `count` fields of a row whose expected `layout` is shown on failure."""
    if not line.isascii() or _OTHER_SEPARATOR.search(line):
        _refuse_split_numbers(line, count)
    try:
        values = list(map(float, fields[:count]))
    except ValueError:
        wrong = next(field for field in fields if not is_number(field))
        raise LabelError(f"expected `{layout}`, but {wrong[:40]!r} is not a number.") from None
    if len(values) < count:
        raise LabelError(f"expected `{layout}`, but found only {len(fields)} fields.")
    return values


def skew(fields: Sequence[str]) -> float:
    """How far the first eight numbers are from a parallelogram."""
    x1, y1, x2, y2, x3, y3, x4, y4 = map(float, fields[:8])
    return abs(x1 - x2 + x3 - x4) + abs(y1 - y2 + y3 - y4)


def refuse_leading_column(fields: Sequence[str]) -> None:
    """A row number in front would shift every corner, and pass for part of the name after them."""
    if (
        len(fields) > 9
        and not fields[8].isalpha()
        and is_number(fields[8])
        and 8 * skew(fields[1:]) < skew(fields)
    ):
        raise LabelError("seems to have a column, such as a row number, before x1. Remove it.")


def flag(field: str) -> bool | None:
    """A difficult flag's value, or None if `field` is not one."""
    if field in ("0", "1"):
        return field == "1"
    if re.fullmatch(r"-?\d(\.0*)?", field):
        return float(field) != 0
    return _FLAGS.get(field.lower())
