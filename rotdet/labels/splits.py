"""Tells which split each image is in, from lists of images or from folder names."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.labels.image_lists import Lists, description_members, list_members
from rotdet.labels.pairing import Entry, repeats
from rotdet.labels.sources import Source
from rotdet.labels.split_names import is_for_development, split_of

SPLIT_ORDER = ("train", "val", "trainval", "test", "all", "unlisted")


def _listed_splits(
    lists: Lists, by_folder: Sequence[str | None], problems: list[Problem]
) -> dict[int, str]:
    """The split that the lists give each index. A list that only repeats others gives none."""
    lists = dict(lists)
    # Ultralytics needs `train` and `val`, so these may only stand in for a split of another name.
    for stand_in, split in (("train", "trainval"), ("val", "test")):
        own, other = (lists[name][1] if name in lists else set() for name in (split, stand_in))
        if own and own == other and by_folder[min(own)] == split:
            del lists[stand_in]
    if "val" in lists and "trainval" in lists and lists["val"][1] == lists["trainval"][1]:
        del lists["val"]
    owner: dict[int, str] = {}
    for name in ("train", "val", "trainval", "test"):
        path, members = lists.get(name, (Path(), set()))
        fresh, claimed = members - owner.keys(), members & owner.keys()
        if name == "trainval" and claimed:
            owner |= dict.fromkeys(fresh, "val" if "train" in lists else "train")
        elif fresh:
            if claimed:
                message = f"{len(claimed)} images are also in another split; they count as {name}."
                problems.append(Problem(path, None, message))
            owner |= dict.fromkeys(members, name)
    return owner


def _assign_splits(
    by_folder: Sequence[str | None],
    homes: Sequence[Sequence[Hashable]],
    groups: Sequence[Lists],
    problems: list[Problem],
) -> list[str | None]:
    """Each index's split, or None where nothing tells it.

    The lists in each of `groups` belong together, as those of one YAML file do. `homes` names the
    folders of each index, the most exact first. What a list takes from a folder is a choice, as in
    the published data sets, so the rest of that folder is "unlisted". A folder that the lists never
    mention is not left out by them.
    """
    joined: Lists = {}
    for lists in groups:
        path = next((path for path, _ in lists.values()), Path())
        for index, name in _listed_splits(lists, by_folder, problems).items():
            joined.setdefault(name, (path, set()))[1].add(index)
    owner = _listed_splits(joined, by_folder, problems)
    taken = {(home, split) for index, split in owner.items() for home in homes[index]}

    def unless_omitted(index: int, split: str | None) -> str | None:
        choosers = (split,) if split in ("val", "test") else ("train", "trainval")
        return "unlisted" if any((homes[index][0], name) in taken for name in choosers) else split

    return [owner.get(i) or unless_omitted(i, split) for i, split in enumerate(by_folder)]


def _split_in_name(source: Source, sources: Sequence[Source]) -> str | None:
    """The split that sets a source apart from the others, as in `--data a/train --data a/val`."""
    paths = [Path(os.path.abspath(other.listing.path)) for other in sources]
    path = paths[sources.index(source)]
    if path.name.lower() in ("images", "labels", "labeltxt", "annotations"):
        path = path.parent
    return None if all(other.is_relative_to(path) for other in paths) else split_of((path.name,))


def _note(entries: Sequence[Entry], what: str, fix: str = "") -> list[Problem]:
    """A note on the images of `entries`, which accounts for their label files too."""
    notes = Problem.about([entry.image.path for entry in entries if entry.image], what, fix)
    labels = [entry.file for entry in entries]
    return [note._replace(files=list(dict.fromkeys([*note.files, *labels]))) for note in notes]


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
    if "train" in by_folder:
        by_folder = [
            split or ("val" if is_for_development(entry.place) else None)
            for entry, split in zip(entries, by_folder, strict=True)
        ]
    splits = _assign_splits(by_folder, list(map(homes, entries)), described + listed, problems)
    for entry, split in zip(entries, splits, strict=True):
        entry.split = split
    problems += _note(
        [entry for entry in entries if entry.split == "unlisted"],
        "images that the lists or the YAML file omit are in `unlisted`, which is not used",
        "To train on them, add them to the train list.",
    )
    members: dict[str, set[int]] = defaultdict(set)
    for lists in described + listed:
        for name, (_, own) in lists.items():
            members[name] |= own
    return {name: [entries[i] for i in sorted(own)] for name, own in members.items() if own}


def _set_aside_leaks(sources: Sequence[Source]) -> list[Problem]:
    """Keeps copies of val and test images out of training. A source's own splits are its choice."""
    leaks: list[Entry] = []
    for source in sources:
        scored = [e for other in sources if other is not source for e in other.among("val", "test")]
        leaks += repeats(source.among(None, "train", "trainval"), scored)
        leaks += repeats(source.among(None), source.among("val", "test"))
    for entry in leaks:
        entry.split = "unlisted"
    what = "copies of val or test images are in `unlisted`, which is not used"
    return _note(list(dict.fromkeys(leaks)), what)


def _drop_relabelled(sources: Sequence[Source]) -> list[Problem]:
    """Of an image that several sources have in one split, only the last one's labels count."""
    problems: list[Problem] = []
    for number, source in enumerate(sources[:-1], 1):
        stale: list[Entry] = []
        for splits in (("train", "trainval", "all"), ("val",), ("test",)):
            later = [entry for other in sources[number:] for entry in other.among(*splits)]
            stale += repeats([entry for entry in source.among(*splits) if entry.image], later)
        problems += _note(stale, "images that a later path labels again are left out")
        dropped = set(stale)
        source.entries = [entry for entry in source.entries if entry not in dropped]
    return problems


def split_sources(sources: Sequence[Source], problems: list[Problem]) -> dict[str, list[Entry]]:
    """Sets every entry's split, so that all but the `unlisted` have a use. Returns the lists."""
    lists: dict[str, list[Entry]] = {}
    for source in sources:
        for name, own in _split_source(source, _split_in_name(source, sources), problems).items():
            lists.setdefault(name, []).extend(own)
    for entry in (entry for source in sources for entry in source.entries):
        if entry.corrects:
            entry.split = entry.corrects.split
    told = {entry.split for source in sources for entry in source.entries} - {None}
    training = (
        "trainval" if "trainval" in told and "train" not in told else "train" if told else "all"
    )
    problems += _set_aside_leaks(sources)
    for source in sources:
        unplaced = source.among(None)
        if unplaced and source.among("train", "trainval"):
            problems += _note(unplaced, f"images in no split are added to `{training}`")
        for entry in unplaced:
            entry.split = training
    problems += _drop_relabelled(sources)
    if {"train", "trainval"} <= told:
        both = [entry for source in sources for entry in source.among("trainval")]
        again = repeats(both, [e for source in sources for e in source.among("train", "val")])
        for entry in set(both).difference(again):
            entry.split = "train"
        problems += _note(again, "images of trainval that repeat train or val are not used twice")
    kept = {entry.image or entry: entry for source in sources for entry in source.entries}
    return {
        name: [kept[key] for key in dict.fromkeys(e.image or e for e in own) if key in kept]
        for name, own in lists.items()
    }
