"""Scores a model on labelled images, by default only on those that it has not trained on."""

import dataclasses
from collections.abc import Collection
from typing import Any

from rotdet import console
from rotdet.data.records import Dataset, Sample, require_images
from rotdet.errors import InputError
from rotdet.evaluation.protocols import Report, find_protocol, score
from rotdet.inference.choices import describe_choices
from rotdet.inference.detector import SCORING_MIN_SCORE, UNTUNED_MIN_SCORE, Detector
from rotdet.inference.upright import as_labelled

HELD_OUT = "held-out"


def _choose_images(
    dataset: Dataset, split: str | None, trained: Collection[Sample]
) -> tuple[str, list[Sample]]:
    """A split's name and its images. Only a split that is asked for by name may hold `trained`."""
    if split and (split != HELD_OUT or split in dataset.lists | dataset.splits):
        return split, dataset.split(split)
    usual = dataset.scoring_split
    whole = dataset.split(usual)
    unseen = [sample for sample in whole if sample not in trained]
    repeats = len(whole) - len(unseen)
    # A few repeats of training images do not spoil a test split: they are left out of it.
    if not split and (not repeats or (usual in ("test", "val") and repeats < len(unseen))):
        if repeats:
            console.say(f"Left out {repeats} images of {usual} that the model trained on.")
        return usual, unseen
    test = set(dataset.splits.get("test", ()))
    held_out = [s for s in dataset.samples if s.image and s not in trained and s not in test]
    if all(sample.ignore.all() for sample in held_out):
        raise InputError(
            f"{dataset.path}: no image with objects was held out from this model's training. "
            f"Give other images as --data, or score these all the same with --split {usual}."
        )
    return HELD_OUT, held_out


def score_model(
    detector: Detector,
    dataset: Dataset,
    split: str | None = None,
    *,
    protocol: str | None = None,
    min_score: float | None = None,
    **options: Any,
) -> Report:
    """Hmean uses the cut-off chosen on validation data. `options` go to `Detector.stream`."""
    protocol = protocol or dataset.protocol
    dataset = dataset.with_classes(detector.classes)
    trained = detector.run.trained_on(dataset)
    split, samples = _choose_images(dataset, split, trained)
    samples, missing = require_images(samples, dataset.path)
    if missing:
        console.say(f"Note: {len(missing)} labels of {split} have no image and are not scored.")
    cut_off, why = (
        (detector.min_score, "the model's") if min_score is None else (min_score, "as set")
    )
    if min_score is None and find_protocol(protocol).metric == "Hmean":
        if not detector.run.tuned_on(dataset).isdisjoint(samples):
            cut_off, why = UNTUNED_MIN_SCORE, "fixed, as the model's was chosen on these images"
        min_score = cut_off
        console.say(f"The score cut-off is {min_score:.3g} ({why}).")
    min_score = SCORING_MIN_SCORE if min_score is None else min_score
    with console.counting("Detecting", len(samples)) as update:
        found = list(detector.stream(samples, min_score=min_score, on_progress=update, **options))
    for line in describe_choices(found):
        console.say(line)
    upright = any(sample.objects.upright.any() for sample in samples)
    if upright and detector.run.settings.data.angles == "learn":
        console.say("Upright labels are compared with the upright boxes around the detections.")
        found = list(map(as_labelled, found, samples))
    report = score(samples, found, detector.classes, protocol)
    seen = len(trained.intersection(samples))
    return dataclasses.replace(
        report, split=split, trained_on=seen, cut_off=cut_off, cut_off_reason=why
    )
