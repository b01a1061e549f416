"""Pairs labels with images: by name, then by nearness in the folder tree."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.labels.formats.base import ImageLabels
from rotdet.labels.splits import split_of

_IMAGE_FOLDERS = {"images", "jpegimages", "allimages"}

Nearness = tuple[int, bool, bool]


def _place(sheet: ImageLabels, root: Path) -> tuple[str, ...]:
    """The names that tell where a sheet belongs, outermost first."""
    *folders, file = sheet.file.path.parts[len(root.parts) :]
    return (*folders, file, *sheet.image.parts[:-1]) if sheet.shares_file else tuple(folders)


def split_of_sheet(sheet: ImageLabels, image: Path | None, root: Path) -> str | None:
    from_image = split_of(image.parts[len(root.parts) : -1]) if image else None
    return split_of(_place(sheet, root)) or from_image


def drop_copies(sheets: list[ImageLabels], root: Path, listed: bool) -> list[ImageLabels]:
    """HRSC2016 and SSDD ship each XML file twice: in a folder of all, and in its split's folder.

    With lists of images the folder of all is kept, and otherwise the one that tells the split.
    """
    identical = defaultdict(list)
    for sheet in sheets:
        if sheet.file.path.suffix == ".xml" and not sheet.shares_file:
            identical[sheet.file.path.name, sheet.file.content].append(sheet)
    copies: set[ImageLabels] = set()
    for twins in identical.values():
        placed = [sheet for sheet in twins if split_of(_place(sheet, root))]
        unplaced = [sheet for sheet in twins if sheet not in placed]
        copies.update((unplaced + placed)[1:] if listed else unplaced if placed else ())
    return [sheet for sheet in sheets if sheet not in copies]


def _nearness(sheet: ImageLabels, image: Path, root: Path) -> Nearness | None:
    """How well an image fits a sheet of its name; None if they are in different splits."""
    here, there = _place(sheet, root), image.parts[len(root.parts) : -1]
    splits = {split_of(here), split_of(there)} - {None}
    if len(splits) > 1 and ("trainval" not in splits or "test" in splits):
        return None
    shared = len(set(here) & set(there)) + len(splits) * (split_of(here) == split_of(there))
    return shared, image.name == sheet.image.name, image.parent.name.lower() in _IMAGE_FOLDERS


def _conflicts(
    sheets: list[ImageLabels],
    fits: dict[tuple[ImageLabels, Path], Nearness],
    pairs: dict[ImageLabels, Path],
    root: Path,
) -> Iterator[tuple[ImageLabels, str]]:
    """The sheets of one name whose pairing was a toss-up."""
    owners = {image: sheet for sheet, image in pairs.items()}
    twice = (
        "labels the same image as {}. Keep one set of labels or, for DOTA, choose one with "
        "--data-format dota-v1.0 or dota-v1.5."
    )
    for (sheet, image), nearness in fits.items():
        own, owner = pairs.get(sheet), owners.get(image)
        if owner and not own and fits[owner, image] == nearness:
            yield sheet, twice.format(owner.file.path)
        if (
            own
            and not owner
            and fits[sheet, own] == nearness
            and not filecmp.cmp(own, image, False)
        ):
            yield sheet, f"fits both {own} and {image}. Remove or rename one."
    # With no image to tell by, namesakes in a split conflict unless their classes differ.
    seen: dict[object, ImageLabels] = {}
    for sheet in (sheet for sheet in sheets if sheet not in pairs):
        where = split_of(_place(sheet, root)), sheet.image.parent
        rivals = {seen.setdefault((where, name), sheet) for name in sheet.names} - {sheet}
        if rivals:
            yield sheet, twice.format(rivals.pop().file.path)


def pair_images(
    sheets: Sequence[ImageLabels], images: Sequence[Path], root: Path, problems: list[Problem]
) -> dict[ImageLabels, Path]:
    """Each sheet's image. A sheet never takes an image from another split's folder."""
    named: dict[str, tuple[list[ImageLabels], list[Path]]] = defaultdict(lambda: ([], []))
    for sheet in sheets:
        named[sheet.image.stem.casefold()][0].append(sheet)
    for image in images:
        named[image.stem.casefold()][1].append(image)
    everything: dict[ImageLabels, Path] = {}
    for claimants, offered in named.values():
        fits = {(s, i): near for s in claimants for i in offered if (near := _nearness(s, i, root))}
        pairs: dict[ImageLabels, Path] = {}
        for sheet, image in sorted(fits, key=fits.__getitem__, reverse=True):
            if sheet not in pairs and image not in pairs.values():
                pairs[sheet] = image
        for sheet, message in _conflicts(claimants, fits, pairs, root):
            problems.append(Problem(sheet.file.path, None, message, fatal=True))
        everything |= pairs
    return everything
