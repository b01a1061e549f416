"""Scores a model on labelled images."""

from typing import Any

from rotdet import console
from rotdet.data.records import Dataset, require_images
from rotdet.evaluation.protocols import Report, find_protocol, score
from rotdet.inference.detector import SCORING_MIN_SCORE, UNTUNED_MIN_SCORE, Detector


def score_model(
    detector: Detector,
    dataset: Dataset,
    split: str,
    *,
    protocol: str | None = None,
    min_score: float | None = None,
    **options: Any,
) -> Report:
    """Hmean uses the cut-off chosen on validation data. `options` go to `Detector.stream`."""
    protocol = protocol or dataset.protocol
    dataset = dataset.with_classes(detector.classes)
    samples, missing = require_images(dataset.split(split), dataset.path)
    if missing:
        console.say(f"Note: {len(missing)} labels of {split} have no image and are not scored.")
    validated = not detector.run.tuned_on(dataset).isdisjoint(samples)
    if validated and split != "val":
        console.say("Note: training used some of these images, so the score may flatter the model.")
    if min_score is None and find_protocol(protocol).metric == "Hmean":
        min_score = UNTUNED_MIN_SCORE if validated else detector.min_score
        why = "fixed, as the model's was chosen on these images" if validated else "the model's"
        console.say(f"The score cut-off is {min_score:.3g} ({why}).")
    min_score = SCORING_MIN_SCORE if min_score is None else min_score
    with console.counting("Detecting", len(samples)) as update:
        found = list(detector.stream(samples, min_score=min_score, on_progress=update, **options))
    return score(samples, found, detector.classes, protocol)
