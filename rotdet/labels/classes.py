"""Takes a data set's classes from its labels."""

from collections import Counter
from collections.abc import Sequence

from rotdet.data.records import Problem
from rotdet.labels.discovery import Listing
from rotdet.labels.formats import FORMATS
from rotdet.labels.formats.base import Format, ImageLabels


def name_classes(
    sheets: Sequence[ImageLabels], reader: Format, listing: Listing, problems: list[Problem]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the number of each spelling in the labels."""
    counts = Counter(name for sheet in sheets for name in sheet.names)
    declared = [*reader.classes, *dict.fromkeys(n for sheet in sheets for n in sheet.classes)]
    meaning = {name: name for name in counts}
    if reader is FORMATS["yolo"] and listing.description:
        declared = list(listing.description.names.values())
        meaning = {name: listing.description.names.get(name, name) for name in counts}
    closed = bool(reader.classes or (reader is FORMATS["yolo"] and listing.description))
    spellings: dict[str, str] = {}
    for name in [*declared, *(() if closed else (name for name, _ in counts.most_common()))]:
        spellings.setdefault(name.casefold(), name)
    keys = list(spellings)
    if not declared:
        keys.sort(key=lambda key: key.zfill(12) if key.isdigit() else key)
    classes = tuple(spellings[key] for key in keys)
    if len(classes) > max(100, counts.total() / 2) and not declared:
        message = "nearly every object has a class of its own. For text, use --data-format icdar."
        problems.append(Problem(listing.root, None, message, fatal=True))
        return classes, dict.fromkeys(counts, 0)
    numbers = {}
    for name, meant in meaning.items():
        known = spellings.get(meant.casefold())
        numbers[name] = classes.index(known) if known else 0
        if known != meant:
            sheet = next(sheet for sheet in sheets if name in sheet.names)
            merged = f"{meant!r} and {known!r} differ only in case, and count as one class."
            stranger = f"the class {name!r} is not one of {', '.join(classes)}. Correct it."
            line = sheet.lines[sheet.names.index(name)]
            problems.append(
                Problem(sheet.file.path, line, merged if known else stranger, not known)
            )
    return classes, numbers
