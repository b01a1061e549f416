"""`rotdet evaluate`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from rotdet.cli.flags import DATA_HELP, MODEL_HELP, add_format, fraction
from rotdet.cli.tables import print_table
from rotdet.cli.view_flags import add_views, view_options
from rotdet.console import printable, say
from rotdet.data.records import Sample
from rotdet.errors import InputError
from rotdet.evaluation.mistakes import worst_mistakes
from rotdet.evaluation.protocols import PROTOCOLS, Report
from rotdet.evaluation.result_files import score_result_files
from rotdet.evaluation.suspects import Suspect, suspect_labels, suspects_csv
from rotdet.images.pixels import Levels
from rotdet.inference.choices import Prediction
from rotdet.labels.reading import read_dataset
from rotdet.labels.summary import say_problems
from rotdet.outputs import Outputs

_PER_SHEET = 24
_MISTAKE_SHEETS = "misses.jpg", "false_alarms.jpg"
_SUSPECT_SHEETS = tuple(f"suspects_{page}.jpg" for page in range(1, 5))
_SUSPECT_TABLE = "suspects.csv"
_SUSPECTS_PRINTED, _SUSPECTS_IN_JSON = 5, 100

LevelsOf = dict[Sample, Levels]


def print_report(report: Report, split: str | None = None) -> None:
    protocol, images = PROTOCOLS[report.protocol], f"{len(report.samples)} images"
    if report.trained_on:
        images += f". The model trained on {report.trained_on} of them, which flatters its score"
    elif report.trained_on == 0:
        images += " that the model has not trained on"
    print(f"Protocol: {report.protocol} ({protocol.description}).")
    print(f"Split: {printable(split or report.split)}, {images}.\n")
    rows = [*report.classes.items()] if len(report.classes) > 1 else []
    rows.append(("all", report.scores))
    body = [(name, *(f"{100 * value:.1f}" for value in row.values())) for name, row in rows]
    print_table([(f"{protocol.metric} at IoU", *report.scores), *body])
    counts = report.as_json()
    if "matches" in counts:
        line = "At IoU 0.5: {matches} matches, {targets} targets, {detections} detections; "
        print((line + "precision {precision:.4f}, recall {recall:.4f}.\n").format(**counts))
    if report.unscored:
        say(f"Left out of the mean for having no objects here: {', '.join(report.unscored)}.")


def _print_suspects(suspects: Sequence[Suspect]) -> None:
    print(f"Labels to check, as confident detections disagree: {len(suspects)}. The likeliest:")
    for suspect in suspects[:_SUSPECTS_PRINTED]:
        place = "{image} at ({x}, {y})".format(**suspect.as_json())
        print(printable(f"  {place}: {suspect.reason}"))


def _draw_sheet(out: Outputs, name: str, pictures: Sequence[Any]) -> None:
    from rotdet.plots.drawing import contact_sheet

    if pictures:
        out.draw(name, contact_sheet(pictures))
    else:
        out.remove(name)


def _draw_mistakes(report: Report, levels: LevelsOf, out: Outputs) -> None:
    from rotdet.plots.drawing import draw_mistake

    worst = worst_mistakes(report, _PER_SHEET)
    say(
        f"At IoU 0.5 and a cut-off of {report.cut_off:.3g}, misses: {worst.total_misses}, "
        f"false alarms: {worst.total_false_alarms}."
    )
    for name, mistakes in zip(_MISTAKE_SHEETS, (worst.misses, worst.false_alarms), strict=True):
        pictures = [draw_mistake(m, levels[m.sample]) for m in mistakes if m.sample.image]
        _draw_sheet(out, name, pictures)
        if mistakes:
            missing = ", as their images are missing"
            say(f"Drew {len(pictures)} in {out.folder / name}{'' if pictures else missing}.")


def _write_suspects(suspects: Sequence[Suspect], levels: LevelsOf, out: Outputs) -> None:
    from rotdet.plots.drawing import draw_suspect

    out.write(_SUSPECT_TABLE, suspects_csv(suspects))
    ranked = [(suspect, rank) for rank, suspect in enumerate(suspects, 1) if suspect.sample.image]
    for page, name in enumerate(_SUSPECT_SHEETS):
        shown = ranked[page * _PER_SHEET :][:_PER_SHEET]
        _draw_sheet(out, name, [draw_suspect(s, rank, levels[s.sample]) for s, rank in shown])
    beside = ", with pictures beside it" if ranked else ""
    say(f"Listed {len(suspects)} labels to check in {out.folder / _SUSPECT_TABLE}{beside}.")


def add_arguments(command: ArgumentParser) -> None:
    about = f"{DATA_HELP}. Give it several times to join data sets"
    command.add_argument("--data", type=Path, action="append", required=True, help=about)
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", metavar="DIR", help=MODEL_HELP)
    source.add_argument(
        "--detections", type=Path, metavar="PATH", help="result files, or their zip"
    )
    about = "by default test, then val, then held-out: the images the model has not trained on"
    command.add_argument("--split", metavar="NAME", help=about)
    command.add_argument("--protocol", choices=PROTOCOLS)
    command.add_argument(
        "--min-score", type=fraction, metavar="S", help="drop detections below this"
    )
    command.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="plot precision against recall"
    )
    about = "draw the worst misses and false alarms"
    command.add_argument("--draw", type=Path, metavar="DIR", help=about)
    about = "list and draw the labels that are probably wrong or missing"
    command.add_argument("--suspects", type=Path, metavar="DIR", help=about)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    add_format(command)
    add_views(command)


def _score(arguments: Namespace) -> tuple[Report, LevelsOf]:
    """The report, and the levels at which to draw each image: those that the model saw."""
    dataset = read_dataset(arguments.data, arguments.data_format)
    say_problems(dataset)
    options: dict[str, Any] = {"protocol": arguments.protocol, "min_score": arguments.min_score}
    if arguments.detections:
        report = score_result_files(arguments.detections, dataset, arguments.split, **options)
        return report, dict.fromkeys(report.samples, Levels(arguments.bands))
    from rotdet.inference.detector import Detector
    from rotdet.inference.scoring import score_model

    options |= view_options(arguments)
    report = score_model(Detector.load(arguments.model), dataset, arguments.split, **options)
    pairs = zip(report.samples, report.detections, strict=True)
    return report, {s: cast(Prediction, found).levels for s, found in pairs}


def run(arguments: Namespace) -> None:
    plot = arguments.plot
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: give --plot a .png, .svg or .pdf file.")
    # These come first, so that a file in the way is refused before the work is done.
    plots = plot and Outputs(plot.parent, "evaluate", [plot.name])
    drawings = arguments.draw and Outputs(arguments.draw, "evaluate", _MISTAKE_SHEETS)
    listing = arguments.suspects and Outputs(
        arguments.suspects, "evaluate", [_SUSPECT_TABLE, *_SUSPECT_SHEETS]
    )
    report, levels = _score(arguments)
    suspects = suspect_labels(report)
    if arguments.json:
        likeliest = [suspect.as_json() for suspect in suspects[:_SUSPECTS_IN_JSON]]
        print(json.dumps(report.as_json() | {"suspects": likeliest, "all_suspects": len(suspects)}))
    else:
        print_report(report)
        if suspects:
            _print_suspects(suspects)
    if drawings:
        _draw_mistakes(report, levels, drawings)
    if listing:
        _write_suspects(suspects, levels, listing)
    if plots:
        from rotdet.analysis.reports import plot_precision_recall

        with plots.writing(plot.name, drawing=True) as draft:
            plot_precision_recall(report).savefig(draft)
