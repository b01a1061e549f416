"""Scores another tool's result files."""

import dataclasses
import os
from pathlib import Path

from rotdet.console import say
from rotdet.data.records import Dataset
from rotdet.evaluation.curves import best_cut_off
from rotdet.evaluation.protocols import PROTOCOLS, Report, score
from rotdet.labels.results import match_to_samples, read_results


def score_result_files(
    path: str | os.PathLike[str],
    dataset: Dataset,
    split: str | None = None,
    *,
    protocol: str | None = None,
    min_score: float | None = None,
) -> Report:
    """Every detection counts unless `min_score` is given: no cut-off is tuned on this split."""
    split = split or dataset.scoring_split
    samples = dataset.split(split)
    notes: list[str] = []
    found = match_to_samples(read_results(Path(path)), samples, dataset.classes, notes)
    for note in notes:
        say(f"Note: {note}")
    if min_score is not None:
        found = [own[own.scores >= min_score] for own in found]
    report = score(samples, found, dataset.classes, protocol or dataset.protocol)
    if min_score is None and PROTOCOLS[report.protocol].metric == "AP":
        min_score = best_cut_off(report.pooled)  # AP has no cut-off, but pictures need one.
    return dataclasses.replace(report, split=split, cut_off=min_score or 0.0)
