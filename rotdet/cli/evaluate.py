"""`rotdet evaluate`."""

import json
from argparse import Namespace
from typing import Any

from rotdet.cli.tables import print_table
from rotdet.console import say
from rotdet.data.reading import read_dataset
from rotdet.data.summary import say_problems
from rotdet.errors import InputError
from rotdet.evaluation.protocols import PROTOCOLS, Report
from rotdet.evaluation.result_files import score_result_files


def print_report(report: Report, split: str) -> None:
    protocol = PROTOCOLS[report.protocol]
    print(f"Protocol: {report.protocol} ({protocol.description}). Split: {split}.\n")
    rows = [*report.classes.items()] * (len(report.classes) > 1) + [("all", report.scores)]
    body = [(name, *(f"{100 * value:.1f}" for value in row.values())) for name, row in rows]
    print_table([(f"{protocol.metric} at IoU", *report.scores), *body])
    counts = report.as_json()
    if "matches" in counts:
        line = "At IoU 0.5: {matches} matches, {targets} targets, {detections} detections; "
        print((line + "precision {precision:.4f}, recall {recall:.4f}.").format(**counts))
    if report.unscored:
        say(f"Note: left out of the mean for having no objects here: {', '.join(report.unscored)}.")


def run(arguments: Namespace) -> None:
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{arguments.plot}: give --plot a .png, .svg or .pdf file.")
    dataset = read_dataset(arguments.data, arguments.data_format)
    say_problems(dataset)
    split = arguments.split or dataset.scoring_split
    options: dict[str, Any] = {"protocol": arguments.protocol, "min_score": arguments.min_score}
    if arguments.model:
        from rotdet.inference.detector import Detector
        from rotdet.inference.scoring import score_model

        options |= {"scales": arguments.scales, "flip": arguments.flip, "bands": arguments.bands}
        report = score_model(Detector.load(arguments.model), dataset, split, **options)
    else:
        report = score_result_files(arguments.detections, dataset, split, **options)
    if arguments.json:
        print(json.dumps({**report.as_json(), "split": split}))
    else:
        print_report(report, split)
    if arguments.plot:
        from rotdet.analysis.reports import plot_precision_recall

        arguments.plot.parent.mkdir(parents=True, exist_ok=True)
        plot_precision_recall(report).savefig(arguments.plot)
