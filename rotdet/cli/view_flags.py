"""Flags that say how images are shown to the network."""

import argparse

from rotdet.cli.flags import list_of


def add_bands(command: argparse.ArgumentParser) -> None:
    about = "the one or three bands to use of a multi-band image, counted from 1"
    command.add_argument("--bands", type=list_of(int), default=(), metavar="3,2,1", help=about)


def add_views(command: argparse.ArgumentParser) -> None:
    about = "test at each of these multiples of the training scale"
    command.add_argument(
        "--scales", type=list_of(float), default=(1.0,), metavar="0.5,1,1.5", help=about
    )
    command.add_argument("--flip", action="store_true", help="also test each image mirrored")
    add_bands(command)
