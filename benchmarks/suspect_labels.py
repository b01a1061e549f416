"""Removes 5% of NWPU VHR-10's training labels, trains, and sees whether `evaluate` finds them.

python benchmarks/suspect_labels.py NWPU_FOLDER [--workdir DIR]

NWPU_FOLDER holds train/images and train/labelTxt. A workdir that already has a model, trained on
the same reduced labels, is used as it is.
"""

import argparse
import csv
import random
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from common import ROTDET, run


def remove_labels(source: Path, target: Path) -> dict[str, list[str]]:
    """Copies a split without 5% of its label rows, and returns those by image."""
    files = sorted((source / "labelTxt").glob("*.txt"))
    rows = [(file.stem, row) for file in files for row in file.read_text().splitlines() if row]
    random.seed(0)
    chosen = set(random.sample(range(len(rows)), round(0.05 * len(rows))))
    kept, removed = defaultdict(list), defaultdict(list)
    for index, (image, row) in enumerate(rows):
        (removed if index in chosen else kept)[image].append(row)
    shutil.copytree(source / "images", target / "images", copy_function=shutil.copyfile)
    (target / "images").chmod(0o755)
    (target / "labelTxt").mkdir()
    for file in files:
        (target / "labelTxt" / file.name).write_text("".join(f"{r}\n" for r in kept[file.stem]))
    return removed


def outline(numbers: list[str]) -> shapely.Polygon:
    return shapely.Polygon(np.array(numbers, float).reshape(4, 2))


def claims_removed_label(suspect: dict[str, str], rows: list[str]) -> bool:
    """Whether it is a missing label with the class and place of one of `rows`, now used up."""
    found = outline([value for key, value in suspect.items() if key.startswith("corner")])
    for row in rows:
        *numbers, name, _ = row.split()
        label = outline(numbers)
        same = (suspect["kind"], suspect["detected"]) == ("missing", name)
        if same and (found & label).area > (found | label).area / 2:
            rows.remove(row)
            return True
    return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nwpu", type=Path)
    parser.add_argument("--workdir", type=Path)
    parser.add_argument("--suspects", type=Path, help="keep the list and its pictures here")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        data, workdir = Path(folder, "data"), options.workdir or Path(folder, "run")
        listing = options.suspects or Path(folder, "suspects")
        removed = remove_labels(options.nwpu / "train", data / "train")
        total = sum(map(len, removed.values()))
        if not (workdir / "model.safetensors").exists():
            run(ROTDET, "train", "--data", data, "--workdir", workdir, "--set=train.steps=2500")
        given = "--data", data, "--model", workdir, "--split", "train"
        print(run(ROTDET, "evaluate", *given, "--suspects", listing).output)
        suspects = csv.DictReader((listing / "suspects.csv").read_text("utf-8").splitlines())
        right = [claims_removed_label(suspect, removed[suspect["image"]]) for suspect in suspects]
    for count in (25, 50, 100, len(right)):
        print(f"{sum(right[:count])} of the first {count} suspects are among the {total} removed.")
