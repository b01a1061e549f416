"""The `rotdet` command. Only the chosen subcommand's module is imported."""

import argparse
import importlib
import keyword
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence

from rotdet.cli import process
from rotdet.console import say
from rotdet.errors import InputError

# Each command's summary and example. Its module has `add_arguments` and `run`.
COMMANDS = {
    "demo": ("train and score a small model on generated scenes", "--workdir runs/demo"),
    "inspect": ("report what a data set holds, and its problems", "DATA --draw pictures"),
    "convert": ("write a data set in another format", "DATA --to yolo --out converted"),
    "train": ("train a detector, or resume its run", "--data DATA --workdir runs/a --minutes 10"),
    "evaluate": ("score a model or result files", "--data DATA --model runs/a"),
    "compare": ("put training runs side by side", "runs/a runs/b"),
    "reproduce": (
        "train a published row, and score it beside its paper's figures",
        "kld/hrsc2016/retinanet-kld --data HRSC2016 --workdir runs/a",
    ),
    "predict": (
        "find objects in images of any size, and in videos",
        "--model runs/a photos --out found --draw",
    ),
    "merge": ("join another tool's detections on tiles", "tiles.zip --out merged"),
    "import": ("turn a checkpoint of mmrotate into a model", "epoch_12.pth --out dota.safetensors"),
    "export": ("write a model for other runtimes", "--model runs/a --format onnx --out a.onnx"),
}


def build_parser(wanted: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """Every command is listed, but only those `wanted` are imported and given their flags."""
    parser = argparse.ArgumentParser(
        prog="rotdet", description="Rotated object detection.", epilog="example: rotdet demo"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (about, example) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=about,
            description=about,
            epilog=f"example: rotdet {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name in wanted:
            module = importlib.import_module(f"rotdet.cli.{name}{'_' * keyword.iskeyword(name)}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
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
    process.write_utf8()
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = build_parser(words[:1]).parse_args(words, argparse.Namespace(started=started))
    return exit_status(lambda: arguments.run(arguments))
