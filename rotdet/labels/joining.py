"""Joins sources: gives their labels images, and their images splits."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.labels import pairing
from rotdet.labels.formats import FORMATS, maps
from rotdet.labels.formats.base import ImageLabels, LabelFile
from rotdet.labels.image_lists import described_by, description_members, list_members
from rotdet.labels.pairing import Entry, ImageFile, repeated_images, stem_key
from rotdet.labels.recognition import MAP_FORMAT
from rotdet.labels.sources import Source
from rotdet.labels.splits import assign_splits, split_of


class RealPaths:
    """Tells when two sources reach one file by different paths."""

    def __init__(self, sources: Sequence[object]) -> None:
        self._needed = len(sources) > 1
        self._of_folder = functools.cache(os.path.realpath)

    def __call__(self, path: Path) -> object:
        if not self._needed:
            return os.fspath(path)
        folder, name = os.path.split(path)
        return self._of_folder(folder), name


def _free(images: Sequence[ImageFile], sources: Sequence[Source]) -> list[ImageFile]:
    """Those that no label has taken, each once."""
    real = RealPaths(sources)
    taken = {real(e.image.path) for source in sources for e in source.entries if e.image}
    found = {real(image.path): image for image in images}
    return [image for key, image in found.items() if key not in taken]


def _borrows_images(source: Source) -> bool:
    """Labels that came with their images never take those of another source: names repeat."""
    own = {image.stem for image in source.images}
    return source.listing.is_one_file or own.isdisjoint(entry.stem for entry in source.entries)


def _place_map_labels(
    files: list[LabelFile], source: Source, sources: Sequence[Source]
) -> list[Problem]:
    real = RealPaths(sources)
    lenders = [source] if source.images and not source.listing.is_one_file else sources
    images = {real(image.path): image for lender in lenders for image in lender.images}
    free = set(_free(list(images.values()), sources))
    found = maps.read(files, [image.path for image in images.values()])
    for labels in found:
        image = images[real(labels.image)]
        place = (*labels.file.path.parts[len(source.listing.root.parts) :], *image.place)
        source.entries.append(
            Entry(labels, MAP_FORMAT, place, image.stem, image if image in free else None)
        )
    # Several files may add to one raster's labels, which carry the name of only the first.
    return [problem for file in files for problem in file.problems]


def pair_sources(sources: Sequence[Source]) -> list[Problem]:
    """Pairs labels with the images of their own source or, if it has none, of the others.

    A person's labels come before pre-labels, and an earlier source before a later one.
    """
    problems: list[Problem] = []
    for predicted in (False, True):
        groups = [
            (source, [e for e in source.entries if source.is_predicted(e.file) == predicted])
            for source in sources
        ]
        for source, entries in groups:
            if entries:
                pairing.restore_names(entries, source.images)
                problems += pairing.pair_images(entries, _free(source.images, sources))
        for source, entries in groups:
            others = [other for other in sources if other is not source]
            if entries and others and _borrows_images(source):
                for other in others:
                    pairing.restore_names(entries, other.images)
                images = [image for other in others for image in other.images]
                problems += pairing.pair_images(entries, _free(images, sources))
            if files := [f for f in source.map_files if source.is_predicted(f.path) == predicted]:
                problems += _place_map_labels(files, source, sources)
    for source in sources:
        problems += _drop_superseded(source, sources)
        problems += pairing.rivalries(source.entries)
        lonely = [entry for entry in source.entries if not entry.image]
        if lonely:
            message = (
                f"labels without an image: {len(lonely)}, such as {lonely[0].labels.image.stem}."
            )
            paths = list(dict.fromkeys(entry.file for entry in lonely))
            problems.append(Problem(paths[0], None, message, files=paths))
    return problems


def _drop_superseded(source: Source, sources: Sequence[Source]) -> list[Problem]:
    """Drops the labels whose image has labels that come before them."""
    if len(sources) == 1 and not source.predicted:
        return []
    people = [
        (s, e.image) for s in sources for e in s.entries if e.image and not s.is_predicted(e.file)
    ]
    predicted = [entry for entry in source.entries if source.is_predicted(entry.file)]
    copies = repeated_images([e.image for e in predicted if e.image], [i for _, i in people])
    stems = {image.stem for _, image in people}
    beaten = {e for e in predicted if (e.image in copies if e.image else e.stem in stems)}
    if _borrows_images(source):
        stems = {
            e.stem for other in sources if other is not source for e in other.entries if e.image
        }
        beaten |= {entry for entry in source.entries if not entry.image and entry.stem in stems}
    fix = "To use these instead, remove the others."
    return source.drop(beaten, "further labels of images that have labels are left out", fix)


def add_backgrounds(sources: Sequence[Source]) -> list[Problem]:
    """Gives empty labels to the unlabelled images that their format takes for background."""
    labelled = [entry.image for source in sources for entry in source.entries if entry.image]
    problems: list[Problem] = []
    for source in sources:
        if source.listing.is_one_file or not (free := _free(source.images, sources)):
            continue
        formats = [n for n in dict.fromkeys(e.format for e in source.entries) if n in FORMATS]
        uses_of = described_by(source.listing.descriptions)
        yolo = [e.image.path for e in source.entries if e.image and e.format == "yolo"]
        # Neither plots in a folder of their own, nor a test split with secret labels, are empty.
        folders = set(map(os.path.dirname, yolo))
        labelled_splits = {use for image in yolo for use in uses_of(image)}
        copies = repeated_images(free, labelled) if yolo or len(sources) > 1 else set()
        passed_over = {stem_key(path.name) for path in source.unread}
        taken, left = [], []
        for image in free:
            in_yolo = os.path.dirname(image.path) in folders or not labelled_splits.isdisjoint(
                uses_of(image.path)
            )
            claims = [
                n
                for n in formats
                if (n != "yolo" or in_yolo) and FORMATS[n].is_background(image.path)
            ]
            if claims and image not in copies and image.stem not in passed_over:
                labels = ImageLabels.named_after(LabelFile(image.path))
                source.entries.append(Entry(labels, claims[0], image.place, image.stem, image))
                taken.append(image.path)
            elif image not in copies:
                left.append(image.path)
        problems += Problem.about(taken, "images without labels count as background")
        problems += Problem.about(left, "images without labels are left out")
        repeats = [image.path for image in free if image in copies]
        problems += Problem.about(repeats, "copies of labelled images are left out")
    return problems


def _split_in_name(source: Source, sources: Sequence[Source]) -> str | None:
    """The split that sets a source apart from the others, as in `--data a/train --data a/val`."""
    paths = [Path(os.path.abspath(other.listing.path)) for other in sources]
    path = paths[sources.index(source)]
    if path.name.lower() in ("images", "labels", "labeltxt", "annotations"):
        path = path.parent
    return None if all(other.is_relative_to(path) for other in paths) else split_of((path.name,))


def _unused(entries: Sequence[Entry], what: str, fix: str = "") -> list[Problem]:
    """A note on the images of `entries`, which accounts for their label files too."""
    notes = Problem.about([entry.image.path for entry in entries if entry.image], what, fix)
    labels = [entry.file for entry in entries]
    return [note._replace(files=list(dict.fromkeys([*note.files, *labels]))) for note in notes]


def _repeats(entries: Sequence[Entry], originals: Sequence[Entry]) -> list[Entry]:
    """Those that show the image of an original or, where there are no images, have its name."""
    copies = repeated_images(
        *([e.image for e in group if e.image] for group in (entries, originals))
    )
    stems = {entry.stem for entry in originals if not entry.image}
    return [
        entry
        for entry in entries
        if (entry.image in copies if entry.image else entry.stem in stems)
    ]


def _split_source(
    source: Source, by_name: str | None, problems: list[Problem]
) -> dict[str, list[Entry]]:
    """Sets the splits that the source itself tells, and returns its lists."""
    entries, listing = source.entries, source.listing
    described = description_members(listing.descriptions, entries)
    listed = list_members(source.lists, entries, listing.root, problems)
    # A YAML file overrules a list that has the name of one of its splits.
    in_yaml = {index for lists in described for _, own in lists.values() for index in own}
    for name in {name for lists in described for name in lists}:
        for lists in listed:
            if name in lists:
                lists[name] = lists[name][0], lists[name][1] - in_yaml

    def homes(entry: Entry) -> tuple[object, ...]:
        return ((entry.place, entry.image.place), entry.place) if entry.image else (entry.place,)

    by_folder = [entry.split_by_folder or by_name for entry in entries]
    splits = assign_splits(by_folder, list(map(homes, entries)), described + listed, problems)
    for entry, split in zip(entries, splits, strict=True):
        entry.split = split
    problems += _unused(
        [entry for entry in entries if entry.split == "unlisted"],
        "images that the lists or the YAML file omit are in `unlisted`, which is not used",
        "To train on them, add them to the train list.",
    )
    members: dict[str, set[int]] = defaultdict(set)
    for lists in described + listed:
        for name, (_, own) in lists.items():
            members[name] |= own
    return {name: [entries[i] for i in sorted(own)] for name, own in members.items() if own}


def split_sources(sources: Sequence[Source], problems: list[Problem]) -> dict[str, list[Entry]]:
    """Sets every entry's split, so that all but the `unlisted` have a use. Returns the lists."""
    lists: dict[str, list[Entry]] = {}
    for source in sources:
        for name, own in _split_source(source, _split_in_name(source, sources), problems).items():
            lists.setdefault(name, []).extend(own)
    entries = [entry for source in sources for entry in source.entries]
    told = {entry.split for entry in entries} - {None}
    training = (
        "trainval" if "trainval" in told and "train" not in told else "train" if told else "all"
    )

    def scored(source: Source) -> list[Entry]:
        return [entry for entry in source.entries if entry.split in ("val", "test")]

    leaks: set[Entry] = set()
    for source in sources:
        foreign = [entry for other in sources if other is not source for entry in scored(other)]
        leaks.update(
            _repeats([e for e in source.entries if e.split in (None, "train", "trainval")], foreign)
        )
        leaks.update(_repeats([e for e in source.entries if e.split is None], scored(source)))
    for entry in entries:
        entry.split = "unlisted" if entry in leaks else entry.split or training
    what = "copies of val or test images are in `unlisted`, which is not used"
    problems += _unused([entry for entry in entries if entry in leaks], what)
    if {"train", "trainval"} <= told:
        both = [entry for entry in entries if entry.split == "trainval"]
        repeats = _repeats(both, [entry for entry in entries if entry.split in ("train", "val")])
        for entry in set(both).difference(repeats):
            entry.split = "train"
        problems += _unused(
            repeats, "images of trainval that repeat train or val are not used twice"
        )
    return lists
