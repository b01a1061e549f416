"""Reads a data set in any format into records."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rotdet.data.records import Dataset, Problem, unique_names
from rotdet.errors import InputError, unknown
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels import pairing, splits
from rotdet.labels.classes import name_classes
from rotdet.labels.discovery import Listing, list_data, recognise
from rotdet.labels.formats import FORMATS
from rotdet.labels.formats.base import Format, ImageLabels, LabelFile
from rotdet.labels.formats.rows import first_rows, is_number
from rotdet.labels.samples import make_samples


def _choose_format(path: Path, listing: Listing, requested: str | None) -> tuple[str, str]:
    """The format to read, and a hint to add to errors if the files look like another."""
    found = recognise(listing)
    if requested:
        name = requested.lower()
        if name not in FORMATS:
            raise unknown("data format", requested, FORMATS)
        agrees = not found or any(name.startswith(other) for other in found)
        return (
            name,
            "" if agrees else f" The files look like {found[0]}: use --data-format {found[0]}.",
        )
    if len(found) > 1:
        raise InputError(f"{path}: holds {' and '.join(found)} labels. Choose with --data-format.")
    if not found:
        raise InputError(
            f"{path}: no labels found. Looked in every folder below it for .txt, .gt, .xml and "
            f".json files in one of these formats: {', '.join(FORMATS)}."
        )
    return found[0], ""


def _is_stray(file: LabelFile, reader: Format, label_folders: set[Path]) -> bool:
    """Whether a file that failed to read, and has no image, was never meant as labels."""
    if reader.suffix == ".txt":
        legible = not any("UTF-8" in problem.message for problem in file.problems)
        return legible and not any(sum(map(is_number, row)) > 2 for row in first_rows([file]))
    among_labels = reader.suffix != ".json" and file.path.parent in label_folders
    return not (among_labels or reader.recognises([file]))


def _read_sheets(
    listing: Listing, reader: Format, images: list[Path], problems: list[Problem]
) -> tuple[list[ImageLabels], list[Path]]:
    """Every sheet, and the files with the labels' suffix that turned out not to be labels."""
    stems = {image.stem.casefold() for image in images}
    read: dict[LabelFile, list[ImageLabels]] = {}
    for path in reader.select(listing.candidates(reader.suffix)):
        file = LabelFile(path)
        read[file] = []
        with file.at(None):
            read[file] += reader.read(file)
    failed = {file for file in read if any(problem.fatal for problem in file.problems)}
    label_folders = {file.path.parent for file in read.keys() - failed}
    sheets, strays = [], []
    for file, found in read.items():
        alone = file.path.stem.casefold().removeprefix("gt_") not in stems
        empty_list = file.path.stem.lower() in ("train", "val", "test") and not file.content.strip()
        if alone and (empty_list or (file in failed and _is_stray(file, reader, label_folders))):
            strays.append(file.path)
        else:
            sheets += found
            problems += file.problems
    return sheets, strays


def _members(
    listing: Listing,
    lists: dict[str, tuple[Path, set[str]]],
    sheets: Sequence[ImageLabels],
    image_of: dict[ImageLabels, Path],
    by_folder: Sequence[str | None],
    problems: list[Problem],
) -> dict[str, tuple[Path, set[int]]]:
    """The indices of the sheets in each list, the YAML file's included."""
    stems = [sheet.image.stem.casefold() for sheet in sheets]
    counts, members = Counter(stems), {}
    for name, (path, listed) in lists.items():
        # Where two splits' folders use one name, a list means the one in its own split.
        own = (None, splits.split_of((name,)))
        meant = (i for i, stem in enumerate(stems) if counts[stem] == 1 or by_folder[i] in own)
        members[name] = path, {index for index in meant if stems[index] in listed}
        if missing := sorted(listed - set(stems)):
            message = f"lists {len(missing)} names with no labels, such as {missing[0][:40]!r}."
            problems.append(Problem(path, None, message))
    if description := listing.description:
        paths = [image_of.get(sheet, sheet.file.path) for sheet in sheets]
        places = [{real, *real.parents} for real in (p.parent.resolve() / p.name for p in paths)]
        for name, entries in description.splits.items():
            if not entries:
                problems.append(Problem(description.path, None, f"its {name} path does not exist."))
                continue
            wanted = set(entries)
            members[name] = description.path, {i for i, at in enumerate(places) if at & wanted}
    return members


def _backgrounds(
    images: list[Path], reader: Format, problems: list[Problem]
) -> dict[ImageLabels, Path]:
    """Empty sheets for the images without labels that the format takes for background."""
    taken = [image for image in images if reader.is_background(image)]
    left = [image for image in images if not reader.is_background(image)]
    for group, fate in ((taken, "count as background"), (left, "are left out")):
        if group:
            message = f"images without labels {fate}: {len(group)}, such as this one."
            problems.append(Problem(group[0], None, message))
    return {ImageLabels.named_after(LabelFile(image)): image for image in taken}


def read_dataset(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    data_format: str | None = None,
    *,
    strict: bool = True,
) -> Dataset:
    """Reads a folder, zip, YAML or JSON file. Nothing is written there.

    The first fatal problem raises `InputError`, unless `strict` is off.
    """
    (path,) = [path] if isinstance(path, str | os.PathLike) else path
    path = Path(path).expanduser()
    listing = list_data(path)
    name, hint = _choose_format(path, listing, data_format)
    reader, root = FORMATS[name], listing.root
    problems = [
        Problem(extra, None, "skipped: its name says upright boxes or masks.")
        for extra in listing.extras
    ]
    images = listing.with_suffix(*IMAGE_SUFFIXES)
    sheets, strays = _read_sheets(listing, reader, images, problems)
    problems = [p._replace(message=p.message + hint * p.fatal) for p in problems]

    stems = {path.stem.casefold() for path in (*images, *(sheet.image for sheet in sheets))}
    lists = splits.read_lists(
        strays if reader.suffix == ".txt" else listing.candidates(".txt"), stems
    )
    strays = [stray for stray in strays if stray.stem not in lists]
    problems += [Problem(stray, None, f"skipped: it holds no {name} labels.") for stray in strays]
    if not sheets and not any(problem.fatal for problem in problems):
        raise InputError(f"{path}: no {name} labels found in any folder below it.{hint}")

    sheets = pairing.drop_copies(sheets, root, bool(lists))
    image_of = pairing.pair_images(sheets, images, root, problems)
    if lonely := [sheet for sheet in sheets if sheet not in image_of]:
        message = f"labels without an image: {len(lonely)}, such as {lonely[0].image.stem}."
        problems.append(Problem(lonely[0].file.path, None, message))
    if path.is_dir() or path.suffix.lower() != reader.suffix:
        used = set(image_of.values())
        folders = {image.parent for image in used}
        # Pictures in a folder of their own, such as plots, are no part of a YOLO data set.
        unused = [i for i in images if i not in used and (name != "yolo" or i.parent in folders)]
        backgrounds = _backgrounds(unused, reader, problems)
        sheets, image_of = [*sheets, *backgrounds], image_of | backgrounds

    by_folder = [pairing.split_of_sheet(sheet, image_of.get(sheet), root) for sheet in sheets]
    members = _members(listing, lists, sheets, image_of, by_folder, problems)
    parts, subsets = splits.arrange(by_folder, members, problems)
    names: dict[int, str] = {}
    for indices in parts.values():
        files = [
            image_of.get(sheets[i]) or sheets[i].file.path.parent / sheets[i].image for i in indices
        ]
        names |= dict(zip(indices, unique_names(files), strict=True))
    classes, numbers = name_classes(sheets, reader, listing, problems)
    samples = make_samples(sheets, image_of, names, numbers, reader.apply_exif, problems)

    if strict and (fatal := [problem for problem in problems if problem.fatal]):
        more = f" `rotdet inspect` lists {len(fatal) - 1} more." if len(fatal) > 1 else ""
        raise InputError(f"{fatal[0]}{more}")
    whole, partial = (
        {key: [samples[index] for index in indices] for key, indices in group.items()}
        for group in (parts, subsets)
    )
    return Dataset((path,), name, reader.protocol, classes, whole, partial, problems)
