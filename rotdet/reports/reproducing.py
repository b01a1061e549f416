"""Scores a published row's run as its paper did, and sets the figures side by side."""

import dataclasses
from pathlib import Path
from typing import Any

from rotdet.data.records import Dataset
from rotdet.errors import InputError
from rotdet.evaluation.protocols import PROTOCOLS
from rotdet.inference.detector import Detector
from rotdet.inference.prediction import predict_files
from rotdet.inference.scoring import score_model
from rotdet.inference.sources import images_among
from rotdet.labels.discovery import walk
from rotdet.labels.split_names import split_of
from rotdet.settings.asked import Asked
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in, load_config
from rotdet.settings.published import Row, figures
from rotdet.settings.resolving import resolve
from rotdet.settings.schema import FREE_KEYS
from rotdet.tables import text_table
from rotdet.workdir import Run


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """Figures are in percent, as the papers give them."""

    row: str
    protocol: str
    published: dict[str, float]
    differences: dict[str, dict[str, Any]]  # By setting: the "row"'s value, and the "run"'s.
    ours: dict[str, float] = dataclasses.field(default_factory=dict)  # Empty without labels.
    split: str = ""
    images: int = 0
    submission: str = ""  # The folder of files for DOTA's test server, if any were written.

    def __str__(self) -> str:
        names = self.published | {k: 0 for k in self.ours if k.endswith(("50", "75", "50:95"))}
        rows = [
            (
                name,
                *(f"{by[name]:.2f}" if name in by else "-" for by in (self.ours, self.published)),
            )
            for name in names
        ]
        parts = [text_table([(self.row, "ours", "published"), *rows])]
        if self.ours:
            how = PROTOCOLS[self.protocol].description
            parts.append(f"Scored on {self.images} images of {self.split}: {how}.")
        if self.submission:
            parts.append(f"The test images have no labels. Zip and submit {self.submission}.")
        if self.differences:
            changes = [(k, _short(v["run"]), _short(v["row"])) for k, v in self.differences.items()]
            parts.append("This run differs from the row, so its figures are not the row's:")
            parts.append(text_table([("setting", "this run", "the row"), *changes]))
        return "\n\n".join(parts)


def _short(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value


def unlabelled_test_images(dataset: Dataset) -> list[Path]:
    """The images in a test folder, if none of them has a label."""
    if any(len(sample.labels) for sample in dataset.splits.get("test", ())):
        return []
    return [
        image
        for root in dataset.paths
        if root.is_dir()
        for image in images_among(walk(root))
        if split_of((root.name, *image.parent.relative_to(root).parts)) == "test"
    ]


def require_something_to_score(asked: Asked, dataset: Dataset) -> None:
    """Before the training, which may take days."""
    trained = set(dataset.training_samples(asked.given.get("data.train_split")))
    others = any(len(s.labels) and s not in trained for s in dataset.samples if s.image)
    if not (others or asked.values["data.validation_fraction"]):
        raise InputError(
            f"{dataset.path}: has no images to score besides those that the row trains on. "
            "Add the test split, or keep val out of training with --set data.train_split=train."
        )


def _differences(name: str, run: Run, dataset: Dataset) -> dict[str, dict[str, Any]]:
    """From the row on one device. The settings that follow from another are listed too."""
    asked, ours = asked_in(load_config(name)), run.settings.values()
    samples = dataset.training_samples(run.settings.data.train_split)
    theirs = resolve(asked, samples, Hardware())[0].values()
    of_the_data = {"data.format", "data.train_split"} - asked.given.keys()
    keys = sorted((ours.keys() | theirs.keys()) - FREE_KEYS - of_the_data)
    pairs = {key: {"row": theirs.get(key), "run": ours.get(key)} for key in keys}
    return {key: pair for key, pair in pairs.items() if pair["row"] != pair["run"]}


def score_row(
    name: str, row: Row, detector: Detector, dataset: Dataset, unlabelled: list[Path], out: Path
) -> Reproduction:
    """Scores the labelled images that training did not see. Those `unlabelled` go to `out`."""
    differences = _differences(name, detector.run, dataset)
    result = Reproduction(name, row.protocol, figures(row.published), differences)
    if unlabelled:
        predict_files(detector, unlabelled, out, kind="dota", scale="training")
        result = dataclasses.replace(result, submission=str(out))
        splits = {split: own for split, own in dataset.splits.items() if split != "test"}
        dataset = dataclasses.replace(dataset, splits=splits)
        if detector.run.trained_on(dataset) >= {s for s in dataset.samples if s.image}:
            return result
    report = score_model(detector, dataset, protocol=row.protocol, scale="training")
    # Another split's figure must not stand beside the test split's. UCAS-AOD has no splits.
    comparable = report.split == "test" or row.data == "ucas-aod"
    prefix = ("" if comparable else f"{report.split} ") + PROTOCOLS[row.protocol].metric
    ours = {f"{prefix}{key}": 100 * value for key, value in report.scores.items()}
    return dataclasses.replace(result, ours=ours, split=report.split, images=len(report.samples))
