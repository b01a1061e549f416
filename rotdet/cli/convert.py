"""`rotdet convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import DATA_HELP, MODEL_HELP, add_format
from rotdet.labels.converting import TARGETS, convert


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("data", type=Path, nargs="+", metavar="DATA", help=DATA_HELP)
    command.add_argument("--to", required=True, choices=TARGETS)
    command.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    about = "for geojson, gpkg and csv: `scene` for each image's own, or a CRS such as EPSG:32633"
    command.add_argument("--crs", help=f"{about} (longitude and latitude)")
    about = f"make upright labels rotated ones with this model: {MODEL_HELP}"
    command.add_argument("--rotate-with", metavar="MODEL", help=about)
    add_format(command)


def run(arguments: Namespace) -> None:
    data, to, out = arguments.data, arguments.to, arguments.out
    if arguments.rotate_with:
        from rotdet.inference.upright import rotate_labels

        data = rotate_labels(data, arguments.rotate_with, data_format=arguments.data_format)
    print(convert(data, to, out, crs=arguments.crs, data_format=arguments.data_format))
