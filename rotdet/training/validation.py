"""Scores a run's progress, with the images shared out among the hosts."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
from PIL import Image

from rotdet.data.records import Detections, Sample
from rotdet.evaluation.curves import best_cut_off
from rotdet.evaluation.diagnostics import diagnose
from rotdet.evaluation.protocols import PROTOCOLS, score
from rotdet.images.rasters import check_complete
from rotdet.inference.detector import SCORING_MIN_SCORE, UNTUNED_MIN_SCORE, Detector
from rotdet.inference.upright import as_labelled
from rotdet.plots.drawing import contact_sheet, draw_sample
from rotdet.training import hosts
from rotdet.training.state import Variables
from rotdet.workdir import Run

_PICTURES = 12


class ValidationResult(NamedTuple):
    scores: dict[str, float]
    min_score: float | None  # The cut-off with the best Hmean.
    found: Sequence[Detections]


class Validation:
    def __init__(self, run: Run, samples: Sequence[Sample], protocol: str) -> None:
        self._detector = Detector(run, {})
        self._samples, self._protocol = samples, protocol
        self._share = samples[jax.process_index() :: jax.process_count()]
        hosts.from_each(self._check_images)  # Now, rather than a third of the way through.

    def _check_images(self) -> None:
        for sample in self._share:
            check_complete(sample.picture)

    def __call__(self, variables: Variables) -> ValidationResult:
        self._detector.variables = jax.device_put(variables, jax.local_devices()[0])
        shares = hosts.from_each(
            lambda: list(
                self._detector.stream(self._share, min_score=SCORING_MIN_SCORE, scale="training")
            )
        )
        found = [shares[i % len(shares)][i // len(shares)] for i in range(len(self._samples))]
        scored = found
        if self._detector.run.settings.data.angles == "learn":
            scored = list(map(as_labelled, found, self._samples))
        report = score(self._samples, scored, self._detector.classes, self._protocol)
        min_score = best_cut_off(report.pooled)
        if PROTOCOLS[self._protocol].metric != "AP":
            # Hmean at a cut-off chosen on these very images would flatter the model.
            report = score(self._samples, scored, self._detector.classes, "area")
        scores = {f"AP{key}": report.scores[key] for key in ("50", "75", "50:95")}
        if self._detector.has_fronts:
            heading = diagnose(dataclasses.replace(report, cut_off=min_score or 0)).overall.heading
            scores["heading"] = heading.within_15 if heading else 0.0
        return ValidationResult(scores, min_score, found)

    def picture(self, result: ValidationResult) -> Image.Image:
        cut_off, levels = result.min_score or UNTUNED_MIN_SCORE, self._detector.run.levels
        pairs = zip(self._samples[:_PICTURES], result.found, strict=False)
        return contact_sheet(
            [draw_sample(sample, f[f.scores >= cut_off], levels, side=512) for sample, f in pairs]
        )
