"""Flags that say how images are shown to the network."""

import argparse
from typing import Any

from rotdet.cli.flags import list_of


def add_bands(command: argparse.ArgumentParser) -> None:
    about = "the one or three bands to use of a multi-band image, counted from 1"
    command.add_argument("--bands", type=list_of(int), default=(), metavar="3,2,1", help=about)


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.lower()


def add_views(command: argparse.ArgumentParser) -> None:
    about = (
        "resize images by this factor; or: auto (the default), training (as training would), "
        "search (always try several, and take the best)"
    )
    command.add_argument("--scale", type=_number_or_word, default="auto", metavar="X", help=about)
    about = "pool the detections at each of these multiples of the scale"
    command.add_argument(
        "--scales", type=list_of(float), default=(1.0,), metavar="0.5,1,1.5", help=about
    )
    command.add_argument("--flip", action="store_true", help="also test each image mirrored")
    about = "the pixel values that become black and white; by default they are chosen"
    command.add_argument(
        "--levels", type=list_of(float), default=(), metavar="LOW,HIGH", help=about
    )
    add_bands(command)


def view_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_views`, as options of `Detector.stream` and `Detector.attempts`."""
    return {name: vars(arguments)[name] for name in ("scale", "scales", "flip", "levels", "bands")}
