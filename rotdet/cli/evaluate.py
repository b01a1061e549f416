"""`rotdet evaluate`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rotdet.cli.flags import DATA_HELP, MODEL_HELP, add_format, fraction
from rotdet.cli.tables import print_table
from rotdet.cli.view_flags import add_views
from rotdet.console import say
from rotdet.errors import InputError
from rotdet.evaluation.curves import best_cut_off
from rotdet.evaluation.mistakes import worst_mistakes
from rotdet.evaluation.protocols import PROTOCOLS, Report
from rotdet.evaluation.result_files import score_result_files
from rotdet.files import output_files
from rotdet.images.pixels import Levels
from rotdet.labels.reading import read_dataset
from rotdet.labels.summary import say_problems

_DRAWN = 24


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


def _draw_mistakes(report: Report, cut_off: float, levels: Levels, folder: Path) -> None:
    from rotdet.plots.drawing import contact_sheet, draw_mistake

    names = "misses.jpg", "false_alarms.jpg"
    with output_files(folder, names):
        for name, mistakes in zip(names, worst_mistakes(report, cut_off, _DRAWN), strict=True):
            (folder / name).unlink(missing_ok=True)
            if pictures := [draw_mistake(m, levels) for m in mistakes if m.sample.image]:
                contact_sheet(pictures).save(folder / name, quality=90)
            where = f"are drawn in {folder / name}" if pictures else "were there to draw"
            kind = name.removesuffix(".jpg").replace("_", " ")
            say(f"At a cut-off of {cut_off:.3g}, {len(pictures) or 'no'} {kind} {where}.")


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", metavar="DIR", help=MODEL_HELP)
    source.add_argument(
        "--detections", type=Path, metavar="PATH", help="result files, or their zip"
    )
    command.add_argument(
        "--split", metavar="NAME", help="by default test, then val, then the only one"
    )
    command.add_argument("--protocol", choices=("dota", "area", "coco", "icdar", "msra"))
    command.add_argument(
        "--min-score", type=fraction, metavar="S", help="drop detections below this"
    )
    command.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="plot precision against recall"
    )
    about = "draw the worst misses and false alarms"
    command.add_argument("--draw", type=Path, metavar="DIR", help=about)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    add_format(command)
    add_views(command)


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
        detector = Detector.load(arguments.model)
        report = score_model(detector, dataset, split, **options)
        cut_off, levels = detector.min_score, detector.run.levels
    else:
        report = score_result_files(arguments.detections, dataset, split, **options)
        cut_off, levels = best_cut_off(report.pooled) or 0.0, Levels()
    if arguments.json:
        print(json.dumps({**report.as_json(), "split": split}))
    else:
        print_report(report, split)
    if arguments.draw:
        cut_off = cut_off if arguments.min_score is None else arguments.min_score
        _draw_mistakes(report, cut_off, levels.with_bands(arguments.bands), arguments.draw)
    if arguments.plot:
        from rotdet.analysis.reports import plot_precision_recall

        arguments.plot.parent.mkdir(parents=True, exist_ok=True)
        plot_precision_recall(report).savefig(arguments.plot)
