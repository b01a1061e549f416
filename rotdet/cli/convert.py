"""`rotdet convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import DATA_HELP, add_format
from rotdet.console import say
from rotdet.labels.converting import convert
from rotdet.labels.formats import WRITERS
from rotdet.labels.reading import read_dataset
from rotdet.labels.summary import say_problems


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("data", type=Path, nargs="+", metavar="DATA", help=DATA_HELP)
    targets = [name for name, writer in WRITERS.items() if writer.labels]
    command.add_argument("--to", required=True, choices=targets)
    command.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    about = "for geojson, gpkg and csv: `scene` for each image's own, or a CRS such as EPSG:32633"
    command.add_argument("--crs", help=f"{about} (longitude and latitude)")
    add_format(command)


def run(arguments: Namespace) -> None:
    dataset = read_dataset(arguments.data, arguments.data_format)
    say_problems(dataset)
    for loss in convert(dataset, arguments.to, arguments.out, arguments.crs):
        say(f"Note: {loss}")
    samples = dataset.samples
    objects = sum(len(sample.labels) for sample in samples)
    print(f"Wrote {objects} objects of {len(samples)} images to {arguments.out} as {arguments.to}.")
