"""`rotdet merge`."""

from argparse import Namespace

from rotdet.data.merging import merge_tiles
from rotdet.data.results import read_results
from rotdet.data.writing import Predicted, file_names, write_detections
from rotdet.files import output_files


def run(arguments: Namespace) -> None:
    results = read_results(arguments.detections)
    merged = merge_tiles(results, arguments.iou)
    images = [Predicted(name, found) for name, found in merged.items()]
    classes = list(results.sources)
    with output_files(arguments.out, file_names([], classes, "dota")):
        write_detections(images, classes, "dota", arguments.out)
    kept = sum(map(len, merged.values()))
    print(f"Kept {kept} of {len(results.images)} detections, in {arguments.out}.")
