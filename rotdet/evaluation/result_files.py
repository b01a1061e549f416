"""Scores result files: tells which image and class each detection means."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from rotdet.console import say
from rotdet.data.records import Dataset, Sample, unique_names
from rotdet.errors import InputError
from rotdet.evaluation.curves import best_cut_off
from rotdet.evaluation.protocols import Report, find_protocol, score
from rotdet.labels.formats.base import ImageLabels
from rotdet.labels.formats.class_names import match_classes
from rotdet.labels.merging import TILE_NAME
from rotdet.labels.results import Results, by_image, joined, read_results


def _samples_meant(
    parts: Sequence[ImageLabels], samples: Sequence[Sample], dataset: Dataset
) -> list[int | None]:
    """The index in `samples` of each part's image: by its path if that is known, else by name."""
    index_of = {sample: index for index, sample in enumerate(samples)}
    by_path = {os.path.abspath(s.image): index_of.get(s) for s in dataset.samples if s.image}
    by_name: dict[str, int | None] = {s.name.casefold(): index for s, index in index_of.items()}
    # Ultralytics writes the stem 0007 as the number 7.
    by_number = {name.lstrip("0"): index for name, index in by_name.items() if name.isdigit()}
    folders = {file: file.path.parent for file in {part.file for part in parts}}
    places = [(folders[part.file], part.image) for part in parts]
    distinct = list(dict.fromkeys(places))
    # Within one folder, `a`, `A` and `a.png` are one image. Between folders they need not be.
    keys = [folder / image.parent / f"{image.stem.casefold()}.png" for folder, image in distinct]
    names = dict(zip(dict.fromkeys(keys), unique_names(list(dict.fromkeys(keys))), strict=True))
    meant, strangers = {}, []
    for (folder, image), key in zip(distinct, keys, strict=True):
        name = names[key].casefold()
        lookups = [(by_path, os.path.abspath(path)) for path in (folder / image, image)]
        lookups += [(by_name, name), (by_name, unquote(name).casefold()), (by_number, name)]
        meant[folder, image] = next((table[word] for table, word in lookups if word in table), None)
        if meant[folder, image] is None:
            strangers.append(image.stem)
    tiles = list(filter(TILE_NAME.fullmatch, strangers))
    if tiles or len(strangers) == len(distinct) > 0:
        fix = "Join the tiles with `rotdet merge` first." if tiles else "Check --split."
        raise InputError(
            f"{parts[0].file.path}: the results are for other images, such as "
            f"{(tiles or strangers)[0]!r}, than the labels, such as {samples[0].name!r}. {fix}"
        )
    if strangers:
        say(f"Not scored: {len(strangers)} images outside this split, such as {strangers[0]!r}.")
    return [meant[place] for place in places]


def _numbered_classes(results: Results, used: set[str], dataset: Dataset) -> dict[str, str]:
    """The name of each class number. Of the ways to read the numbers, just one must fit them."""
    names = results.classes or dataset.classes
    readings = [
        {str(number): name for number, name in enumerate(names, first)}
        for first in results.first_numbers
    ]
    if not results.classes and all(map(str.isdigit, names)):
        # These may be names, or the numbers of labels that came without names.
        readings += [{str(int(n) + first): n for n in names} for first in results.first_numbers]
    fitting = [{n: reading[n] for n in sorted(used)} for reading in readings if used <= {*reading}]
    source = results.parts[0].file.path
    if not fitting:
        stranger = min(used - readings[0].keys())
        raise InputError(
            f"{source}: the class number {stranger[:40]} is beyond the classes {', '.join(names)}. "
            "Put a classes.txt beside the results, with the model's classes in order."
        )
    if other := next((reading for reading in fitting if reading != fitting[0]), None):
        number = next(n for n in other if other[n] != fitting[0][n])
        fix = (
            "Write the results again with a current Ultralytics, or with save_txt and save_conf."
            if len(results.first_numbers) > 1
            else "Put a classes.txt beside the results, with the model's classes in order."
        )
        raise InputError(
            f"{source}: the class number {number} may mean {fitting[0][number]!r} or "
            f"{other[number]!r}. {fix}"
        )
    if not results.classes and dataset.format != "yolo" and len(names) > 1:
        order = ", ".join(names)
        say(f"Class numbers are read in the order {order}. A classes.txt sets another.")
    return fitting[0]


def _class_indices(results: Results, dataset: Dataset) -> dict[str, int]:
    """The data set's class for each name or number in the results, or -1."""
    used = {name for part in results.parts for name in part.names}
    names = {name: name for name in used}
    if used and results.first_numbers:
        names = _numbered_classes(results, used, dataset)
    indices = match_classes(names.values(), dataset.classes)
    if strangers := sorted(name for name, index in indices.items() if index < 0):
        if len(strangers) == len(indices):
            raise InputError(
                f"{results.parts[0].file.path}: the class {strangers[0]!r} is not one of "
                f"{', '.join(dataset.classes)}. Give the labels that these results belong to."
            )
        say(f"Not scored: detections of {', '.join(strangers)}, which the labels do not have.")
    return {written: indices[name] for written, name in names.items()}


def _as_one_class(sample: Sample) -> Sample:
    return dataclasses.replace(sample, objects=sample.objects.replace(labels=0))


def score_result_files(
    path: str | os.PathLike[str],
    dataset: Dataset,
    split: str | None = None,
    *,
    protocol: str | None = None,
    min_score: float | None = None,
) -> Report:
    """Every detection counts unless `min_score` is given: no cut-off is tuned on this split."""
    split, protocol = split or dataset.scoring_split, protocol or dataset.protocol
    samples, classes = dataset.split(split), dataset.classes
    results = read_results(Path(path), samples)
    if not any(part.names for part in results.parts):
        say(f"{path} holds no detections.")
    ranks = find_protocol(protocol).metric == "AP"
    for part in results.parts if ranks or min_score else ():
        if len(part.fields.get("scores", ())) < len(part.names):
            raise InputError(
                f"{part.file.path}: has detections without a score, which AP and --min-score need. "
                "Write the scores too (in Ultralytics, save_conf=True), or use --protocol icdar."
            )
    indices = {"text": 0} if results.kind == "icdar" else _class_indices(results, dataset)
    owners = _samples_meant(results.parts, samples, dataset)
    if results.kind == "icdar" and len(classes) > 1:
        say("ICDAR's results have no classes, so all objects count as one class.")
        samples, classes = list(map(_as_one_class, samples)), ("any",)
    sizes = [None if owner is None else samples[owner].size for owner in owners]
    for part, owner, size in zip(results.parts, owners, sizes, strict=True):
        if part.normalised and part.names and owner is not None and size is None:
            raise InputError(
                f"{part.file.path}: its corners are fractions of an image that is missing. "
                f"Put the image of {samples[owner].name} with the labels."
            )
    everything, part_of = joined(results.parts, indices, classes, sizes)
    images = np.array([-1 if owner is None else owner for owner in owners], int)[part_of]
    found = by_image(everything, images, len(samples))
    if min_score is not None:
        found = [own[own.scores >= min_score] for own in found]
    report = dataclasses.replace(score(samples, found, classes, protocol), split=split)
    if min_score is not None:
        return dataclasses.replace(report, cut_off=min_score, cut_off_reason="as set")
    if ranks and (best := best_cut_off(report.pooled)):
        # AP has no cut-off, but counts and pictures need one.
        return dataclasses.replace(
            report, cut_off=best, cut_off_reason="the best for these results"
        )
    return report
