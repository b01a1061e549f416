"""Flags that several commands share."""

import argparse
from collections.abc import Callable

DATA_HELP = "a folder, zip, YAML or JSON file of labels; its format is recognised"
MODEL_HELP = "a run's workdir, a .safetensors or .onnx model file, or hf:OWNER/NAME"


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return float(text)


def list_of(kind: Callable[[str], float]) -> Callable[[str], tuple[float, ...]]:
    def numbers(text: str) -> tuple[float, ...]:
        return tuple(kind(part) for part in text.split(","))

    return numbers


def add_format(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data-format", metavar="NAME", help="such as dota, dota-v1.5 or yolo")


def add_set(command: argparse.ArgumentParser) -> None:
    about = "change a setting"
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=about)
