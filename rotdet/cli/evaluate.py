"""`rotdet evaluate`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import DATA_HELP, MODEL_HELP, add_format, fraction
from rotdet.cli.view_flags import add_views, view_options
from rotdet.errors import InputError
from rotdet.evaluation.protocols import PROTOCOLS
from rotdet.outputs import Outputs
from rotdet.reports.evaluating import evaluate
from rotdet.reports.sheets import mistake_outputs, suspect_outputs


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


def run(arguments: Namespace) -> None:
    plot = arguments.plot
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: give --plot a .png, .svg or .pdf file.")
    # These come first, so that a file in the way is refused before the work is done.
    plots = plot and Outputs(plot.parent, "evaluate", [plot.name])
    if arguments.draw:
        mistake_outputs(arguments.draw)
    if arguments.suspects:
        suspect_outputs(arguments.suspects)
    report = evaluate(
        arguments.data,
        arguments.model,
        detections=arguments.detections,
        split=arguments.split,
        protocol=arguments.protocol,
        min_score=arguments.min_score,
        data_format=arguments.data_format,
        **({"bands": arguments.bands} if arguments.detections else view_options(arguments)),
    )
    print(json.dumps(report.as_json()) if arguments.json else report)
    if arguments.draw:
        report.draw_mistakes(arguments.draw)
    if arguments.suspects:
        report.write_suspects(arguments.suspects)
    if plots:
        with plots.writing(plot.name, drawing=True) as draft:
            report.plot().savefig(draft)
