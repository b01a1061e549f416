"""Reads a data set in any format into records."""

import contextlib
import dataclasses
import gc
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rotdet.data.records import Dataset, Problem, Sample, unique_names
from rotdet.errors import InputError, unknown
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels import joining
from rotdet.labels.classes import classes_of, join_classes
from rotdet.labels.discovery import list_data
from rotdet.labels.formats import FORMATS
from rotdet.labels.pairing import Entry, ImageFile
from rotdet.labels.recognition import LABEL_SUFFIXES, MAP_FORMAT
from rotdet.labels.samples import make_samples
from rotdet.labels.sources import Source, read_source, without_extras
from rotdet.labels.splits import SPLIT_ORDER, split_sources

type PathLike = str | os.PathLike[str]
_FORMAT_NAMES = (*FORMATS, MAP_FORMAT)


def _read_sources(
    paths: Sequence[Path], requested: str | None, problems: list[Problem]
) -> list[Source]:
    sources = []
    for path in paths:
        listing = without_extras(list_data(path, problems), problems)
        images = [file for file in listing.files if file.name.lower().endswith(IMAGE_SUFFIXES)]
        sources.append(Source(listing, ImageFile.below(listing.root, images)))
    stems = {image.stem for source in sources for image in source.images}
    real, seen = joining.RealPaths(sources), set[object]()
    for source in sources:
        if seen:  # One source may lie inside another.
            files = [file for file in source.listing.files if real(file) not in seen]
            source.listing = dataclasses.replace(source.listing, files=files)
        problems += read_source(source, requested, stems, optional=len(sources) > 1)
        if source is not sources[-1]:
            seen.update(real(entry.file) for entry in source.entries)
            seen.update(real(file.path) for file in source.map_files)
    return sources


def _require_labels(sources: Sequence[Source], requested: str | None) -> None:
    """Each source must hold labels, or the images of another's."""
    stems = {entry.stem for source in sources for entry in source.entries}
    for source in sources:
        if source.entries or any(image.stem in stems for image in source.images):
            continue
        looked = f"Looked in every folder below it for {', '.join(LABEL_SUFFIXES)} files"
        formats = "" if requested else f" in one of these formats: {', '.join(_FORMAT_NAMES)}"
        passed = f" {source.unread[0]} is not one." if source.unread else ""
        fix = " If its images' labels lie elsewhere, add them with another --data."
        fix = fix if source.images else ""
        kind = f"{requested} labels" if requested else "labels"
        raise InputError(f"{source.listing.path}: no {kind} found. {looked}{formats}.{passed}{fix}")


def _samples(
    sources: Sequence[Source],
    splits: dict[str, list[Entry]],
    numbers: dict[str, int],
    problems: list[Problem],
) -> dict[Entry, Sample]:
    names: dict[Entry, str] = {}
    for entries in splits.values():
        files = [e.image.path if e.image else e.file.parent / e.labels.image for e in entries]
        names.update(zip(entries, unique_names(files), strict=True))
    batches = defaultdict(list)
    for source in sources:
        for entry in source.entries:
            batches[source, entry.format].append(entry)
    samples: dict[Entry, Sample] = {}
    for entries in batches.values():
        samples.update(zip(entries, make_samples(entries, names, numbers, problems), strict=True))
    return samples


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading keeps nearly all that it makes, and searching that for garbage costs a sixth more."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def read_dataset(
    path: PathLike | Sequence[PathLike], data_format: str | None = None, *, strict: bool = True
) -> Dataset:
    """Reads a folder, zip, YAML or label file, or several as one. Nothing is written there.

    The first fatal problem raises `InputError`, unless `strict` is off.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = tuple({os.path.realpath(p): p for p in (Path(p).expanduser() for p in given)}.values())
    if not paths:
        raise InputError("No data was given. Name a folder, a zip, a YAML file or a label file.")
    requested = data_format.lower() if data_format else None
    if requested and requested not in _FORMAT_NAMES:
        raise unknown("data format", requested, _FORMAT_NAMES)

    problems: list[Problem] = []
    sources = _read_sources(paths, requested, problems)
    problems += joining.pair_sources(sources)
    if not any(problem.fatal for problem in problems):
        _require_labels(sources, requested)
    problems += joining.add_backgrounds(sources)
    lists = split_sources(sources, problems)
    entries = [entry for source in sources for entry in source.entries]
    splits = {name: own for name in SPLIT_ORDER if (own := [e for e in entries if e.split == name])}
    lists = {name: own for name, own in lists.items() if own and name not in splits}
    if "train" in splits and "val" in splits:
        lists.setdefault("trainval", splits["train"] + splits["val"])
    names = [name for s in sources for name in classes_of(s.entries, s.listing, problems)]
    classes, numbers = join_classes(names, entries, problems)
    samples = _samples(sources, splits, numbers, problems)

    if strict and (fatal := [problem for problem in problems if problem.fatal]):
        more = f" `rotdet inspect` lists {len(fatal) - 1} more." if len(fatal) > 1 else ""
        raise InputError(f"{fatal[0]}{more}")
    with_objects = [entry for entry in entries if entry.labels.names]
    formats = dict.fromkeys(entry.format for entry in with_objects or entries)
    protocols = {FORMATS[name].protocol if name in FORMATS else "area" for name in formats}
    whole, partial = (
        {name: [samples[entry] for entry in own] for name, own in group.items()}
        for group in (splits, lists)
    )
    protocol = protocols.pop() if len(protocols) == 1 else "area"
    name = "+".join(formats) or requested or "unknown"
    return Dataset(paths, name, protocol, classes, whole, partial, problems)
