"""`rotdet convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import DATA_HELP, add_format
from rotdet.console import say
from rotdet.labels.converting import convert
from rotdet.labels.reading import read_dataset
from rotdet.labels.summary import say_problems


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    command.add_argument("--to", required=True, choices=("dota", "yolo", "coco", "icdar"))
    command.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add_format(command)


def run(arguments: Namespace) -> None:
    dataset = read_dataset(arguments.data, arguments.data_format)
    say_problems(dataset)
    for loss in convert(dataset, arguments.to, arguments.out):
        say(f"Note: {loss}")
    samples = dataset.samples
    objects = sum(len(sample.labels) for sample in samples)
    print(f"Wrote {objects} objects of {len(samples)} images to {arguments.out} as {arguments.to}.")
