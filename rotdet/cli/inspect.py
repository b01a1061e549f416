"""`rotdet inspect`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rotdet import console
from rotdet.cli.flags import DATA_HELP, add_format
from rotdet.cli.tables import print_table
from rotdet.cli.view_flags import add_bands
from rotdet.data.records import Dataset, Problem
from rotdet.errors import InputError
from rotdet.files import escape_name
from rotdet.labels.reading import read_dataset
from rotdet.labels.summary import ANGLE_EDGES, QUANTILES, summarise
from rotdet.outputs import Outputs


def _print(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    print(f"Format: {summary['format']}\n")
    counts = ("images", "objects", "ignored", "upright", "empty", "missing_images")
    print_table(
        [("", *splits), *((c.replace("_", " "), *(s[c] for s in splits.values())) for c in counts)]
    )
    if summary["lists"]:
        lists = ", ".join(f"{name} ({count})" for name, count in summary["lists"].items())
        print(f"Other lists for --split: {console.printable(lists)}\n")
    classes = [(n, *(s["classes"].get(n, 0) for s in splits.values())) for n in summary["classes"]]
    print_table([("class", *splits), *classes])
    sizes = [(name, *(f"{x:g}" for x in row.values())) for name, row in summary["sizes"].items()]
    print_table([("", *QUANTILES), *sizes])
    print_table([("angle from (degrees)", *ANGLE_EDGES[:-1]), ("objects", *summary["angles"])])
    images = sum(split["images"] - split["missing_images"] for split in splits.values())
    if summary["decoded"] < images:
        print(f"Checked the start and end of {images} images, and all of {summary['decoded']}.")
    print(f"Problems: {len(summary['problems']) or 'none'}")
    for problem in summary["problems"]:
        print("  error" if problem["fatal"] else "  note ", console.printable(Problem(**problem)))


def _draw(dataset: Dataset, arguments: Namespace, broken: set[Path]) -> None:
    from rotdet.images.pixels import Levels
    from rotdet.plots.drawing import draw_labels

    chosen = {}
    for split, samples in dataset.splits.items():
        pictured = [sample for sample in samples if sample.image and sample.image not in broken]
        count = min(arguments.draw_count, len(pictured))
        for sample in (pictured[index * len(pictured) // count] for index in range(count)):
            chosen[escape_name(f"{split}_{sample.name}.jpg")] = sample
    outputs = Outputs(arguments.draw, "inspect", chosen)
    for name, sample in console.tracked(chosen.items(), len(chosen), "Drawing"):
        outputs.draw(name, draw_labels(sample, dataset.classes, Levels(arguments.bands)))
    console.say(f"Drew {len(chosen)} images in {arguments.draw}.")


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("paths", type=Path, nargs="*", metavar="DATA", help=DATA_HELP)
    command.add_argument("--data", type=Path, action="append", default=[], help="more data to join")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--draw", type=Path, metavar="DIR", help="draw the labels on their images")
    command.add_argument("--draw-count", type=int, default=50, metavar="N", help="per split (50)")
    add_format(command)
    add_bands(command)


def run(arguments: Namespace) -> None:
    dataset = read_dataset(arguments.paths + arguments.data, arguments.data_format, strict=False)
    summary = summarise(dataset, arguments.bands)
    if arguments.json:
        print(json.dumps(summary))
    else:
        _print(summary)
    errors = [Problem(**problem) for problem in summary["problems"] if problem["fatal"]]
    if arguments.draw:
        _draw(dataset, arguments, {Path(error.file) for error in errors})
    if errors:
        more = f" ({len(errors) - 1} more errors)" if len(errors) > 1 else ""
        raise InputError(f"{errors[0]}{more}")
