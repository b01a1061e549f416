"""Pairs labels with images: by name, then by nearness in the folder tree."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rotdet.data.formats.base import Sheet
from rotdet.data.records import Problem
from rotdet.data.splits import split_of

_IMAGE_FOLDERS = {"images", "jpegimages", "allimages"}


def _place(sheet: Sheet, root: Path) -> tuple[str, ...]:
    """The names that tell where a sheet belongs, outermost first."""
    own = sheet.file.path.parts[len(root.parts) :]
    shared_file = sheet.image.suffix != sheet.file.path.suffix
    return (*own[:-1], *own[-1:] * shared_file, *sheet.image.parts[:-1])


def split_of_sheet(sheet: Sheet, image: Path | None, root: Path) -> str | None:
    from_image = split_of(image.parts[len(root.parts) : -1]) if image else None
    return split_of(_place(sheet, root)) or from_image


def drop_copies(sheets: list[Sheet], root: Path, listed: bool) -> list[Sheet]:
    """HRSC2016 and SSDD ship each label twice: in a folder of all, and in one for its split."""
    by_name = defaultdict(list)
    for sheet in sheets:
        by_name[sheet.file.path.name].append(sheet)
    copies = set()
    for twins in by_name.values():
        if len(twins) > 1 and twins[0].file.path.suffix == ".xml" and twins[0].file is not twins[1].file:
            placed = {sheet: split_of(_place(sheet, root)) for sheet in twins}
            first, *others = sorted(twins, key=lambda sheet: (placed[sheet] is None) != listed)
            for sheet in others:
                same = sheet.file is not first.file and sheet.file.content == first.file.content
                if same and (listed or (placed[first] and not placed[sheet])):
                    copies.add(sheet)
    return [sheet for sheet in sheets if sheet not in copies]


def pair_images(
    sheets: Sequence[Sheet], images: Sequence[Path], root: Path, problems: list[Problem]
) -> dict[Sheet, Path]:
    """Each sheet's image. A sheet never takes an image from another split's folder."""
    named: dict[str, tuple[list[Sheet], list[Path]]] = defaultdict(lambda: ([], []))
    for sheet in sheets:
        named[sheet.image.stem.casefold()][0].append(sheet)
    for image in images:
        named[image.stem.casefold()][1].append(image)

    def nearness(sheet: Sheet, image: Path) -> tuple[int, bool, bool] | None:
        here, there = _place(sheet, root), image.parts[len(root.parts) : -1]
        splits = {split_of(here), split_of(there)} - {None}
        if len(splits) > 1 and ("trainval" not in splits or "test" in splits):
            return None
        shared = len(set(here) & set(there)) + len(splits) * (split_of(here) == split_of(there))
        usual_folder = image.parent.name.lower() in _IMAGE_FOLDERS
        return shared, image.name == sheet.image.name, usual_folder

    pairs: dict[Sheet, Path] = {}
    for claimants, offered in named.values():
        options = [(near, s, i) for s in claimants for i in offered if (near := nearness(s, i))]
        taken: dict[Path, tuple[Sheet, tuple[int, bool, bool]]] = {}
        for near, sheet, image in sorted(options, key=lambda option: option[0], reverse=True):
            if sheet not in pairs and image not in taken:
                pairs[sheet], taken[image] = image, (sheet, near)
            elif image not in taken and taken[pairs[sheet]][1] == near and len(claimants) == 1:
                if not filecmp.cmp(image, pairs[sheet], shallow=False):
                    message = f"fits both {pairs[sheet]} and {image}. Remove or rename one."
                    problems.append(Problem(sheet.file.path, None, message, fatal=True))
        for sheet in claimants:
            rival = _rival(sheet, claimants, pairs, [o for o in options if o[1] is sheet], taken, root)
            if rival:
                message = (
                    f"labels the image {sheet.image.stem}, and so does {rival.file.path}. Keep one "
                    "set of labels or, for DOTA, choose one: --data-format dota-v1.0 or dota-v1.5."
                )
                problems.append(Problem(sheet.file.path, None, message, fatal=True))
    return pairs


def _rival(
    sheet: Sheet,
    claimants: list[Sheet],
    pairs: dict[Sheet, Path],
    options: list[tuple[tuple[int, bool, bool], Sheet, Path]],
    taken: dict[Path, tuple[Sheet, tuple[int, bool, bool]]],
    root: Path,
) -> Sheet | None:
    """Another sheet for the same image as `sheet`, which was left without one."""
    if sheet in pairs:
        return None
    for near, _, image in options:
        if image in taken and taken[image][1] == near:
            return taken[image][0]
    # With no images to tell by, namesakes in one split are rivals unless they name other classes.
    for other in claimants[: claimants.index(sheet)]:
        same_split = split_of(_place(other, root)) == split_of(_place(sheet, root))
        alike = other.image.parent == sheet.image.parent and set(other.names) & set(sheet.names)
        if other not in pairs and same_split and alike:
            return other
    return None
