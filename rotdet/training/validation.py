"""Scores a run's progress, and draws its pictures."""

from collections.abc import Sequence
from typing import Any

from rotdet.analysis.drawing import contact_sheet, draw_sample
from rotdet.analysis.reports import plot_training
from rotdet.data.images import check_complete
from rotdet.data.records import Sample
from rotdet.evaluation.curves import best_cut_off
from rotdet.evaluation.protocols import PROTOCOLS, score
from rotdet.inference.detector import SCORING_MIN_SCORE, Detector
from rotdet.training.state import Variables
from rotdet.workdir import Run, Workdir

_PICTURES = 12


class Validation:
    def __init__(self, run: Run, samples: Sequence[Sample], protocol: str) -> None:
        for sample in samples:
            check_complete(sample.picture)  # Now, rather than a third of the way through.
        self._detector = Detector(run, {})
        self._samples, self._protocol = samples, protocol
        self.min_score: float | None = None

    def __call__(self, variables: Variables) -> dict[str, float]:
        """The AP of these variables. Also chooses their cut-off, `min_score`."""
        self._detector.variables = variables
        found = list(self._detector.stream(self._samples, min_score=SCORING_MIN_SCORE))
        report = score(self._samples, found, self._detector.classes, self._protocol)
        self.min_score = best_cut_off(report.pooled)
        self._shown = [f[f.scores >= (self.min_score or self._detector.min_score)] for f in found]
        if PROTOCOLS[self._protocol].metric != "AP":
            # Hmean at a cut-off chosen on these very images would flatter the model.
            report = score(self._samples, found, self._detector.classes, "area")
        return {f"AP{key}": report.scores[key] for key in ("50", "75", "50:95")}

    def draw(self, workdir: Workdir, rows: Sequence[dict[str, Any]]) -> None:
        pairs = zip(self._samples[:_PICTURES], self._shown, strict=False)
        levels = self._detector.run.levels
        pictures = [draw_sample(sample, found, levels, side=512) for sample, found in pairs]
        contact_sheet(pictures).save(workdir.predictions_picture, compress_level=1)
        plot_training(rows).savefig(workdir.loss_plot)
