"""The `rotdet` command. Only the chosen subcommand's module is imported."""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from rotdet.console import say
from rotdet.errors import InputError

_DATA_HELP = "a folder, zip, YAML or JSON file of labels; its format is recognised"
_MODEL_HELP = "a training run's workdir, or the best.safetensors in it"


def _fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return float(text)


def _list_of(kind: Callable[[str], float]) -> Callable[[str], tuple[float, ...]]:
    def numbers(text: str) -> tuple[float, ...]:
        return tuple(kind(part) for part in text.split(","))

    return numbers


def _add_format(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data-format", metavar="NAME", help="such as dota, dota-v1.5 or yolo")


def _add_bands(command: argparse.ArgumentParser) -> None:
    about = "the one or three bands to use of a multi-band image, counted from 1"
    command.add_argument("--bands", type=_list_of(int), default=(), metavar="3,2,1", help=about)


def _add_views(command: argparse.ArgumentParser) -> None:
    about = "test at each of these multiples of the training scale"
    command.add_argument(
        "--scales", type=_list_of(float), default=(1.0,), metavar="0.5,1,1.5", help=about
    )
    command.add_argument("--flip", action="store_true", help="also test each image mirrored")
    _add_bands(command)


def add_cluster_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group(
        "several hosts", "Cloud TPU, Slurm and Open MPI need none of these."
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the first host, and a free port")
    group.add_argument("--hosts", type=int, metavar="N", help="how many processes train together")
    group.add_argument("--host-index", type=int, metavar="I", help="which this is, from 0")
    about = "the silence after which a host counts as lost (60)"
    group.add_argument("--host-timeout", type=int, default=60, metavar="SECONDS", help=about)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rotdet", description="Rotated object detection.", epilog="example: rotdet demo"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, about: str, example: str) -> argparse.ArgumentParser:
        epilog = f"example: rotdet {name} {example}"
        raw = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(
            name, help=about, description=about, epilog=epilog, formatter_class=raw
        )

    demo = add("demo", "train and score a small model on generated scenes", "--workdir runs/demo")
    demo.add_argument("--workdir", type=Path, default=Path("runs/demo"), metavar="DIR")

    inspect = add(
        "inspect", "report what a data set holds, and its problems", "DATA --draw pictures"
    )
    inspect.add_argument("data", type=Path, metavar="DATA", help=_DATA_HELP)
    inspect.add_argument("--json", action="store_true", help="print one JSON object")
    inspect.add_argument("--draw", type=Path, metavar="DIR", help="draw the labels on their images")
    inspect.add_argument("--draw-count", type=int, default=50, metavar="N", help="per split (50)")
    _add_format(inspect)
    _add_bands(inspect)

    convert = add("convert", "write a data set in another format", "DATA --to yolo --out converted")
    convert.add_argument("data", type=Path, metavar="DATA", help=_DATA_HELP)
    convert.add_argument("--to", required=True, choices=("dota", "yolo", "coco", "icdar"))
    convert.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    _add_format(convert)

    train = add(
        "train", "train a detector, or resume its run", "--data DATA --workdir runs/a --minutes 10"
    )
    train.add_argument("--data", type=Path, help=_DATA_HELP)
    train.add_argument("--workdir", required=True, metavar="DIR", help="a folder, or gs://...")
    train.add_argument("--init", metavar="MODEL", help="start from this trained model")
    train.add_argument("--config", default="default", metavar="NAME_OR_FILE")
    train.add_argument(
        "--minutes", type=float, metavar="M", help="fit the whole run into this time"
    )
    train.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting"
    )
    _add_format(train)
    add_cluster_flags(train)

    evaluate = add("evaluate", "score a model or result files", "--data DATA --model runs/a")
    evaluate.add_argument("--data", type=Path, required=True, help=_DATA_HELP)
    source = evaluate.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", metavar="DIR", help=_MODEL_HELP)
    source.add_argument(
        "--detections", type=Path, metavar="PATH", help="result files, or their zip"
    )
    evaluate.add_argument(
        "--split", metavar="NAME", help="by default test, then val, then the only one"
    )
    evaluate.add_argument("--protocol", choices=("dota", "area", "coco", "icdar", "msra"))
    evaluate.add_argument(
        "--min-score", type=_fraction, metavar="S", help="drop detections below this"
    )
    evaluate.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="plot precision against recall"
    )
    about = "draw the worst misses and false alarms"
    evaluate.add_argument("--draw", type=Path, metavar="DIR", help=about)
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _add_format(evaluate)
    _add_views(evaluate)

    predict = add(
        "predict", "find objects in images of any size", "--model runs/a photos --out found --draw"
    )
    predict.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    predict.add_argument("--model", required=True, metavar="DIR", help=_MODEL_HELP)
    predict.add_argument("--out", type=Path, required=True, metavar="DIR")
    predict.add_argument(
        "--format", default="json", choices=("json", "dota", "icdar", "yolo", "geojson")
    )
    about = "by default the cut-off chosen on validation data, or 0.001 for dota"
    predict.add_argument("--min-score", type=_fraction, metavar="S", help=about)
    predict.add_argument("--draw", action="store_true", help="also write pictures")
    _add_views(predict)

    merge = add("merge", "join another tool's detections on tiles", "tiles.zip --out merged")
    merge.add_argument("detections", type=Path, metavar="TILE_DETECTIONS")
    merge.add_argument("--out", type=Path, required=True, metavar="DIR")
    merge.add_argument("--iou", type=_fraction, default=0.1, help="the NMS threshold (0.1)")

    export = add(
        "export", "write a model for other runtimes", "--model runs/a --format onnx --out a.onnx"
    )
    export.add_argument("--model", required=True, metavar="DIR", help=_MODEL_HELP)
    export.add_argument("--format", required=True, choices=("onnx", "stablehlo"))
    export.add_argument("--out", type=Path, required=True, metavar="FILE")
    about = "of the square input; by default that of a fitted image, or of a tile"
    export.add_argument("--side", type=int, metavar="PIXELS", help=about)
    about = "by default the cut-off chosen on validation data"
    export.add_argument("--min-score", type=_fraction, metavar="S", help=about)
    return parser


def exit_status(command: Callable[[], int | None]) -> int:
    """Runs a command, turning a user's mistake into a message and status 2."""
    try:
        return command() or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        say(f"rotdet: {error}")
        return 2
    except KeyboardInterrupt:
        say("rotdet: interrupted.")
        return 130


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    arguments = build_parser().parse_args(argv, argparse.Namespace(started=started))
    module = f"rotdet.cli.{arguments.command}"
    return exit_status(lambda: importlib.import_module(module).run(arguments))
