"""`rotdet merge`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.flags import fraction
from rotdet.labels.merging import merge_tiles
from rotdet.labels.results import read_results
from rotdet.labels.writing import Predicted, file_names, write_detections
from rotdet.outputs import Outputs


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("detections", type=Path, metavar="TILE_DETECTIONS")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--iou", type=fraction, default=0.1, help="the NMS threshold (0.1)")


def run(arguments: Namespace) -> None:
    results = read_results(arguments.detections)
    classes, merged = merge_tiles(results, arguments.iou)
    out = Outputs(arguments.out, "merge", file_names([], classes, "dota", arguments.out))
    write_detections([Predicted(*image) for image in merged.items()], classes, "dota", out)
    kept, total = sum(map(len, merged.values())), sum(len(part.names) for part in results.parts)
    print(f"Kept {kept} of {total} detections, in {arguments.out}.")
