"""Pairs labels with images: by name, then by nearness in the folder tree."""

import dataclasses
import filecmp
import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from rotdet.data.records import Problem, unique_names
from rotdet.files import escape_name
from rotdet.images.identity import identity
from rotdet.labels.formats import FORMATS
from rotdet.labels.formats.base import ImageLabels
from rotdet.labels.split_names import split_of

_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "allimages"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds one to each image's name.
_MOST_COMPARED = 100  # Namesakes that no folder name tells apart.

type Place = tuple[str, ...]  # A file's folders below its data's root, outermost first.


def stem_key(name: str) -> str:
    """Equal for the names of files that belong together. macOS spells accents its own way."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0] or name).casefold()


class ImageFile(NamedTuple):
    path: Path
    place: Place
    stem: str

    @classmethod
    def below(cls, root: Path, paths: Iterable[Path]) -> list["ImageFile"]:
        depth = len(root.parts)
        return [cls(path, path.parts[depth:-1], stem_key(path.name)) for path in paths]


def _stated_folders(image: Path) -> Place:
    """Far up another machine's path, a name such as /home/test says nothing about splits."""
    folders = image.parts[:-1]
    if len(folders) <= 2 or not PureWindowsPath(image).anchor:
        return folders
    return *(name for name in folders[:-2] if not split_of((name,))), *folders[-2:]


@dataclasses.dataclass(eq=False, slots=True)
class Entry:
    """One image's labels, on their way to becoming a sample."""

    labels: ImageLabels
    format: str
    place: Place
    stem: str
    image: ImageFile | None = None
    split: str | None = None
    corrects: "Entry | None" = None  # An earlier source's labels of the very same file.

    @classmethod
    def below(cls, root: Path, labels: ImageLabels, data_format: str) -> "Entry":
        place = labels.file.path.parts[len(root.parts) :]
        # A file of many images is like a folder of them: val.json names a split.
        place = (*place, *_stated_folders(labels.image)) if labels.shares_file else place[:-1]
        return cls(labels, data_format, place, stem_key(labels.image.name))

    @property
    def file(self) -> Path:
        return self.labels.file.path

    @property
    def split_by_folder(self) -> str | None:
        return split_of(self.place) or (split_of(self.image.place) if self.image else None)


def _may_pair(here: Place, there: Place) -> bool:
    splits = {split_of(here), split_of(there)} - {None}
    return len(splits) < 2 or ("trainval" in splits and "test" not in splits)


def _nearness(entry: Entry, image: ImageFile) -> tuple[int, bool, bool]:
    split = split_of(entry.place)
    shared = len({*entry.place} & {*image.place}) + (bool(split) and split == split_of(image.place))
    named_alike = image.path.name in (entry.labels.image.name, entry.file.stem)
    return shared, named_alike, image.path.parent.name.lower() in _IMAGE_FOLDERS


def _labelled_twice(entry: Entry, rival: Entry) -> Problem:
    if entry.format != rival.format:
        first, second = sorted((entry.format, rival.format))
        fix = f"The data holds {first} and {second} labels: choose with --data-format {first}."
    elif versions := [
        name
        for name, reader in FORMATS.items()
        if name.startswith(f"{entry.format}-v")
        and len(reader.select([entry.file, rival.file])) == 1
    ]:
        fix = f"Choose a version with --data-format {' or '.join(versions)}."
    else:
        fix = "Remove one, or give the images and only one set of labels, each with --data."
    return Problem(entry.file, None, f"labels the same image as {rival.file}. {fix}", fatal=True)


def _pair_nearest(
    entries: list[Entry], images: list[ImageFile], candidates: Iterable[tuple[Entry, ImageFile]]
) -> list[Problem]:
    """Pairs the nearest first, and returns a problem for each toss-up."""
    if min(len(entries), len(images)) > _MOST_COMPARED:
        message = (
            f"{len(images)} images have its name, and no folder's name tells which is its own. "
            "Put each label file beside its image."
        )
        return [Problem(entries[0].file, None, message, fatal=True)]
    fits = {(e, i): _nearness(e, i) for e, i in candidates if _may_pair(e.place, i.place)}
    owners: dict[ImageFile, Entry] = {}
    for entry, image in sorted(fits, key=fits.__getitem__, reverse=True):
        if not entry.image and image not in owners:
            entry.image, owners[image] = image, entry
    problems = []
    for (entry, image), nearness in fits.items():
        own, owner = entry.image, owners.get(image)
        if owner and not own and fits[owner, image] == nearness:
            problems.append(_labelled_twice(entry, owner))
        tied = not owner and own and fits[entry, own] == nearness
        if own and tied and not filecmp.cmp(own.path, image.path, shallow=False):
            message = f"fits both {own.path} and {image.path}. Remove or rename one."
            problems.append(Problem(entry.file, None, message, fatal=True))
    return problems


def _pair_namesakes(entries: list[Entry], images: list[ImageFile]) -> list[Problem]:
    """Pairs first where the same telling names are on both sides, which takes linear time."""

    def folders(place: Place) -> frozenset[str]:
        """With the split as one more, so that `valid` and `val2017` have something in common."""
        return frozenset((*place, f"/{split_of(place)}") if split_of(place) else place)

    # A folder's name tells if both labels and images lie below it: `site7` does, `labels` does not.
    above_labels = {name for entry in entries for name in folders(entry.place)}
    telling = above_labels & {name for image in images for name in folders(image.place)}
    groups: dict[frozenset[str], tuple[list[Entry], list[ImageFile]]]
    groups = defaultdict(lambda: ([], []))
    for entry in entries:
        groups[folders(entry.place) & telling][0].append(entry)
    for image in images:
        groups[folders(image.place) & telling][1].append(image)
    matched = [key for key, group in groups.items() if all(group)]
    common = frozenset.intersection(*groups)

    def plausible(entry: Entry, image: ImageFile) -> bool:
        """Where sister folders hold pairs, one's stray label is not for another's stray image."""
        here, there = folders(entry.place) & telling, folders(image.place) & telling
        if here & there != common or matched in ([], [common]):
            return here <= there or there <= here
        in_image_folder = image.path.parent.name.lower() in _IMAGE_FOLDERS
        beside = entry.place[:-1] == image.place[:-1] or entry.place == image.place[:-1]
        return entry.place == image.place or (in_image_folder and beside) or here != there

    problems = []
    for own_entries, own_images in groups.values():
        pairs = ((e, i) for e in own_entries for i in own_images if plausible(e, i))
        problems += _pair_nearest(own_entries, own_images, pairs)
    taken = {entry.image for entry in entries}
    rest, free = [e for e in entries if not e.image], [i for i in images if i not in taken]
    if not problems and min(len(rest), len(free)) <= _MOST_COMPARED:
        pairs = ((e, i) for e in rest for i in free if plausible(e, i))
        problems += _pair_nearest(rest, free, pairs)
    return problems


def restore_names(entries: Sequence[Entry], images: Sequence[ImageFile]) -> None:
    """Gives the entries that a tool has renamed the names of their images again."""
    stems = {image.stem for image in images}
    if strangers := [entry for entry in entries if not entry.image and entry.stem not in stems]:
        # `predict` calls day/a.png and night/a.png day_a and night_a.
        written = zip(unique_names([image.path for image in images]), images, strict=True)
        renamed = {stem_key(f"{escape_name(name)}."): image for name, image in written}
        for entry in strangers:
            if (whole := stem_key(entry.file.name)) in stems and not entry.labels.shares_file:
                entry.stem = whole  # As for a.jpg.txt beside a.jpg.png.
            elif image := renamed.get(entry.stem):
                entry.place, entry.stem = (*entry.place, *image.place), image.stem
            elif (plain := _UPLOAD_PREFIX.sub("", entry.stem)) in stems:
                entry.stem = plain


def pair_images(entries: Sequence[Entry], images: Sequence[ImageFile]) -> list[Problem]:
    """Gives each entry that lacks one an image of its name, never from another split's folder."""
    offered, claimants = defaultdict(list), defaultdict(list)
    for image in images:
        offered[image.stem].append(image)
    for entry in entries:
        if not entry.image:
            claimants[entry.stem].append(entry)
    problems = []
    for stem, namesakes in claimants.items():
        if len(namesakes) == len(offered[stem]) == 1:
            (entry,), (image,) = namesakes, offered[stem]
            entry.image = image if _may_pair(entry.place, image.place) else None
        elif offered[stem]:
            problems += _pair_namesakes(namesakes, offered[stem])
    return problems


def rivalries(entries: Sequence[Entry]) -> list[Problem]:
    """Errors for the entries that have no image because they label that of another."""
    lonely = [entry for entry in entries if not entry.image]
    stems, problems = {entry.stem for entry in lonely}, []
    owners: dict[str, dict[object, Entry]] = defaultdict(dict)
    for entry in entries:
        if entry.image and entry.stem in stems:
            owners[entry.stem].setdefault((entry.format, entry.split_by_folder), entry)
    seen: dict[object, Entry] = {}
    for entry in lonely:
        rivals = [
            owner
            for owner in owners[entry.stem].values()
            if owner.format != entry.format
            and _may_pair(entry.place, (owner.split_by_folder or "",))
        ]
        # With no image to tell by, namesakes in a split conflict unless their classes differ.
        where = entry.stem, split_of(entry.place), entry.labels.image.parts[:-1]
        rivals += [seen.setdefault((where, name), entry) for name in {*entry.labels.names}]
        problems += [_labelled_twice(entry, rival) for rival in rivals if rival is not entry][:1]
    return problems


def copies_in_splits(entries: Sequence[Entry], listed: bool) -> set[Entry]:
    """HRSC2016 and SSDD ship each XML file twice: in a folder of all, and in its split's folder.

    With lists of images the folder of all is kept, and otherwise the one that tells the split.
    """
    identical = defaultdict(list)
    for entry in entries:
        if entry.file.name.endswith(".xml") and not entry.labels.shares_file:
            identical[entry.file.name, entry.labels.file.content].append(entry)
    copies: set[Entry] = set()
    for twins in identical.values():
        placed = [entry for entry in twins if split_of(entry.place)]
        unplaced = [entry for entry in twins if not split_of(entry.place)]
        copies.update((unplaced + placed)[1:] if listed else unplaced if placed else ())
    return copies


def _tails(stem: str) -> set[str]:
    """Such as day_cam_a, cam_a and a."""
    return {stem.split("_", count)[-1] for count in range(stem.count("_") + 1)}


def repeated_images(images: Sequence[ImageFile], originals: Sequence[ImageFile]) -> set[ImageFile]:
    """Those of `images` that have the content of an original, and its name.

    Either name may have folders in front, as in day_a for day/a.
    """

    @functools.cache
    def digest(path: Path) -> object:
        return identity(path) if os.access(path, os.R_OK) else path

    if not (images and originals):
        return set()
    own, others = ({image.stem for image in group} for group in (images, originals))
    shared = {tail for image in originals for tail in _tails(image.stem) & own}
    shared |= {tail for image in images for tail in _tails(image.stem) & others}
    known = {(t, digest(image.path)) for image in originals for t in _tails(image.stem) & shared}
    return {i for i in images for t in _tails(i.stem) & shared if (t, digest(i.path)) in known}


def repeats(entries: Sequence[Entry], originals: Sequence[Entry]) -> list[Entry]:
    """Those that show the image of an original or, where there are no images, have its name."""
    copies = repeated_images(*([e.image for e in own if e.image] for own in (entries, originals)))
    imageless = {entry.stem for entry in originals if not entry.image}
    return [e for e in entries if (e.image in copies if e.image else e.stem in imageless)]
