"""`rotdet predict`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import MODEL_HELP, fraction
from rotdet.cli.view_flags import add_views


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    command.add_argument("--model", required=True, metavar="DIR", help=MODEL_HELP)
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument(
        "--format", default="json", choices=("json", "dota", "icdar", "yolo", "geojson")
    )
    about = "by default the cut-off chosen on validation data, or 0.001 for dota"
    command.add_argument("--min-score", type=fraction, metavar="S", help=about)
    command.add_argument("--draw", action="store_true", help="also write pictures")
    add_views(command)


def run(arguments: Namespace) -> int:
    from rotdet.inference.detector import Detector
    from rotdet.inference.prediction import predict_files
    from rotdet.plots.drawing import draw_detections

    outcome = predict_files(
        Detector.load(arguments.model),
        arguments.images,
        arguments.out,
        kind=arguments.format,
        min_score=arguments.min_score,
        draw=draw_detections if arguments.draw else None,
        scales=arguments.scales,
        flip=arguments.flip,
        bands=arguments.bands,
    )
    print(
        f"Found {outcome.objects} objects scoring at least {outcome.min_score:.3g} in "
        f"{outcome.images} images. The results are in {arguments.out}."
    )
    return 2 if outcome.unreadable else 0
