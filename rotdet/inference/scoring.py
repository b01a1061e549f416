"""Scores a model on labelled images."""

from typing import Any

from rotdet import console
from rotdet.data.records import Dataset, require_images
from rotdet.evaluation.protocols import Report, find_protocol, score
from rotdet.inference.detector import SCORING_MIN_SCORE, Detector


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
    if min_score is None:
        by_cut_off = find_protocol(protocol).metric == "Hmean"
        min_score = detector.min_score if by_cut_off else SCORING_MIN_SCORE
        if by_cut_off:
            console.say(
                f"Counting detections that score {min_score:.3g}, the model's cut-off, or more."
            )
    if split == "all" and str(dataset.path.resolve()) == detector.run.config["data"]["path"]:
        console.say(
            "Note: the model was trained on most of these images, so this score flatters it."
        )
    samples, missing = require_images(
        dataset.with_classes(detector.classes).split(split), dataset.path
    )
    if missing:
        console.say(f"Note: {len(missing)} labels of {split} have no image and are not scored.")
    with console.counting("Detecting", len(samples)) as update:
        found = list(detector.stream(samples, min_score=min_score, on_progress=update, **options))
    return score(samples, found, detector.classes, protocol)
