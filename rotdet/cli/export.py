"""`rotdet export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import fraction


def _number_or_any(text: str) -> int | str:
    return int(text) if text.isdecimal() else text.lower()


def add_arguments(command: ArgumentParser) -> None:
    about = "a run's workdir, a .safetensors model file, or hf:OWNER/NAME"
    command.add_argument("--model", required=True, metavar="DIR", help=about)
    about = "by default the suffix of --out"
    command.add_argument("--format", choices=("onnx", "stablehlo", "safetensors"), help=about)
    command.add_argument("--out", type=Path, required=True, metavar="FILE")
    about = "of the input, or its height and width; by default that of a fitted image, or of a tile"
    command.add_argument("--side", type=int, nargs="+", metavar="PIXELS", help=about)
    about = "take a batch of this many images, or of any number, and give outputs of a fixed length"
    command.add_argument("--batch", type=_number_or_any, metavar="N|any", help=about)
    about = "write the plain network, which gives every anchor's box and scores"
    command.add_argument("--no-nms", dest="nms", action="store_false", help=about)
    about = "by default the cut-off chosen on validation data"
    command.add_argument("--min-score", type=fraction, metavar="S", help=about)


def run(arguments: Namespace) -> None:
    from rotdet.inference.export import export

    options = {name: vars(arguments)[name] for name in ("side", "batch", "nms", "min_score")}
    print(export(arguments.model, arguments.out, arguments.format, **options))
