"""Pairs the labels of all sources with images, and accounts for the images that are left."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from rotdet.data.records import Problem
from rotdet.labels import pairing
from rotdet.labels.formats import FORMATS, maps
from rotdet.labels.formats.base import ImageLabels, LabelFile
from rotdet.labels.image_lists import described_by
from rotdet.labels.pairing import Entry, ImageFile, repeated_images, stem_key
from rotdet.labels.recognition import MAP_FORMAT
from rotdet.labels.sources import Source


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
    return [problem for file in files for problem in file.problems]


def _pair_corrections(source: Source, earlier: Sequence[Source]) -> list[Problem]:
    """Labels that a person exported without their images take those that are labelled already."""
    if not (earlier and _borrows_images(source)):
        return []
    owners = {entry.image: entry for other in earlier for entry in other.entries if entry.image}
    lonely = [e for e in source.entries if not e.image and not source.is_predicted(e.file)]
    problems = pairing.pair_images(lonely, list(owners))
    for entry in lonely:
        entry.corrects = owners[entry.image] if entry.image else None
    return problems


def pair_sources(sources: Sequence[Source]) -> list[Problem]:
    """Pairs labels with the images of their own source or, if it has none, of the others.

    A person's labels choose before pre-labels. Those that find no free image are corrections.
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
    for number, source in enumerate(sources):
        problems += _pair_corrections(source, sources[:number])
        problems += _drop_superseded(source, sources)
        problems += pairing.rivalries(source.entries)
        if lonely := [entry for entry in source.entries if not entry.image]:
            example = lonely[0].labels.image.stem
            message = f"labels without an image: {len(lonely)}, such as {example}."
            paths = list(dict.fromkeys(entry.file for entry in lonely))
            problems.append(Problem(paths[0], None, message, files=paths))
    return problems


def _drop_superseded(source: Source, sources: Sequence[Source]) -> list[Problem]:
    """Drops the labels whose image has labels that come before them."""
    if len(sources) == 1 and not source.predicted:
        return []
    people = [e.image for s in sources for e in s.entries if e.image and not s.is_predicted(e.file)]
    predicted = [entry for entry in source.entries if source.is_predicted(entry.file)]
    copies = repeated_images([e.image for e in predicted if e.image], people)
    stems = {image.stem for image in people}
    beaten = {e for e in predicted if (e.image in copies if e.image else e.stem in stems)}
    if _borrows_images(source):
        stems = {e.stem for s in sources if s is not source for e in s.entries if e.image}
        beaten |= {entry for entry in source.entries if not entry.image and entry.stem in stems}
    fix = "To use these instead, remove the others."
    return source.drop(beaten, "further labels of images that have labels are left out", fix)


def _background_format(source: Source) -> Callable[[ImageFile], str | None]:
    """A function from an image with no labels to the format, if any, that takes it for empty."""
    formats = [name for name in dict.fromkeys(e.format for e in source.entries) if name in FORMATS]
    uses_of = described_by(source.listing.descriptions)
    yolo = [entry.image.path for entry in source.entries if entry.image and entry.format == "yolo"]
    folders = set(map(os.path.dirname, yolo))
    labelled_splits = {use for image in yolo for use in uses_of(image)}
    unread = {stem_key(path.name) for path in source.unread}

    def format_of(image: ImageFile) -> str | None:
        if image.stem in unread:  # That file may be its labels.
            return None
        # Neither plots in a folder of their own, nor a test split with secret labels, are empty.
        in_folder = os.path.dirname(image.path) in folders
        among_yolo = in_folder or not labelled_splits.isdisjoint(uses_of(image.path))
        names = (name for name in formats if name != "yolo" or among_yolo)
        return next((name for name in names if FORMATS[name].is_background(image.path)), None)

    return format_of


def add_backgrounds(sources: Sequence[Source]) -> list[Problem]:
    """Gives empty labels to the unlabelled images that their format takes for background."""
    labelled = [entry.image for source in sources for entry in source.entries if entry.image]
    problems: list[Problem] = []
    for source in sources:
        if source.listing.is_one_file or not (free := _free(source.images, sources)):
            continue
        format_of = _background_format(source)
        # UCAS-AOD's background has a folder of its own, so its names say nothing about copies.
        copies = repeated_images([i for i in free if format_of(i) != "ucas-aod"], labelled)
        fates = defaultdict(list)
        for image in free:
            if image in copies:
                fates["copies of labelled images are left out"].append(image.path)
            elif name := format_of(image):
                labels = ImageLabels.named_after(LabelFile(image.path))
                source.entries.append(Entry(labels, name, image.place, image.stem, image))
                fates["images without labels count as background"].append(image.path)
            else:
                fates["images without labels are left out"].append(image.path)
        problems += [note for what, paths in fates.items() for note in Problem.about(paths, what)]
    return problems
