"""`rotdet export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import MODEL_HELP, fraction


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--model", required=True, metavar="DIR", help=MODEL_HELP)
    command.add_argument("--format", required=True, choices=("onnx", "stablehlo"))
    command.add_argument("--out", type=Path, required=True, metavar="FILE")
    about = "of the square input; by default that of a fitted image, or of a tile"
    command.add_argument("--side", type=int, metavar="PIXELS", help=about)
    about = "by default the cut-off chosen on validation data"
    command.add_argument("--min-score", type=fraction, metavar="S", help=about)


def run(arguments: Namespace) -> None:
    from rotdet.inference.detector import Detector
    from rotdet.inference.export import export_model

    options = {"side": arguments.side, "min_score": arguments.min_score}
    about = export_model(Detector.load(arguments.model), arguments.format, arguments.out, **options)
    print(
        f"Wrote {arguments.out}. It takes one RGB image of {about['side']} x {about['side']} "
        f"pixels, and keeps detections that score at least {about['min_score']:.3g}."
    )
