"""`rotdet merge`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import fraction
from rotdet.files import output_files
from rotdet.labels.merging import merge_tiles
from rotdet.labels.results import read_results
from rotdet.labels.writing import Predicted, file_names, write_detections


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("detections", type=Path, metavar="TILE_DETECTIONS")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--iou", type=fraction, default=0.1, help="the NMS threshold (0.1)")


def run(arguments: Namespace) -> None:
    results = read_results(arguments.detections)
    merged = merge_tiles(results, arguments.iou)
    images = [Predicted(name, found) for name, found in merged.items()]
    classes = list(results.sources)
    with output_files(arguments.out, file_names([], classes, "dota")):
        write_detections(images, classes, "dota", arguments.out)
    kept = sum(map(len, merged.values()))
    print(f"Kept {kept} of {len(results.images)} detections, in {arguments.out}.")
