"""How often the default detector points the right way, and what learning that costs.

python benchmarks/heading.py scenes [--without] [--set KEY=VALUE]...
python benchmarks/heading.py text --data ICDAR_OR_MSRA [--without] [--set KEY=VALUE]...

"scenes" has generated boats, trucks and square rovers. "text" first turns each image of the data,
in every split, by its own random angle. `--without` is the same run with model.heading=false:
give both the same train.steps. The result is one line.
"""

import argparse
import math
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

import rotdet
from rotdet.data.records import Sample
from rotdet.data.synthetic import write_scenes
from rotdet.images.rasters import open_image


def write_turned(sample: Sample, folder: Path) -> None:
    """In ICDAR's layout, on a black canvas that holds the whole image at its own scale."""
    labels = folder / f"gt_{sample.name}.txt"
    if labels.exists():
        return
    with open_image(sample.picture, apply_exif=sample.apply_exif) as raster:
        pixels, size = raster.read(0, 0, *raster.size), np.array(raster.size)
    angle = np.random.default_rng(zlib.crc32(f"{folder.name}/{sample.name}".encode())).uniform(
        0, 2 * math.pi
    )
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    canvas = np.ceil(np.abs(turn) @ size).astype(int)
    shift = (canvas - 1) / 2 - turn @ (size - 1) / 2
    turned = cv2.warpAffine(pixels, np.c_[turn, shift], canvas.tolist(), flags=cv2.INTER_CUBIC)
    cv2.imwrite(str(folder / f"{sample.name}.jpg"), turned[..., ::-1])
    corners = ((sample.corners - size / 2) @ turn.T + canvas / 2).reshape(-1, 8)
    rows = zip(corners, np.where(sample.ignore, "###", "word"), strict=True)
    labels.write_text("".join(f"{','.join(f'{x:.2f}' for x in xy)},{text}\n" for xy, text in rows))


def turned_copy(data: Path, folder: Path) -> Path:
    for split, samples in rotdet.read_dataset(data).splits.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(write_turned, samples, [folder / split] * len(samples)))
    return folder


def measure(options: argparse.Namespace, out: Path) -> str:
    if options.case == "scenes":
        name, counts = "scenes", {"train": 600, "val": 40, "test": 300}
        data = write_scenes(out / name, counts, classes=("boat", "truck", "rover"), fronts=True)
    else:
        name = f"{options.data.resolve().name}-turned"
        data = turned_copy(options.data, out / name)
    settings = [f"model.heading={str(not options.without).lower()}", *options.set]
    workdir = out / "runs" / f"{name}-{zlib.crc32(' '.join(settings).encode()):08x}"
    start = time.monotonic()
    rotdet.train(rotdet.load_config("default", [f"data.path={data}", *settings]), workdir)
    minutes = (time.monotonic() - start) / 60
    report = rotdet.evaluate(data, workdir, split=options.split, protocol="area")
    figures = [f"AP{key} {100 * report.scores[key]:.1f}" for key in ("50", "50:95")]
    if heading := report.heading:
        figures += [
            f"within 15 degrees {heading.within_15:.1%}",
            f"reversed {heading.reversed:.1%}",
        ]
    figures += [f"{report.counts.matches} matches of {report.counts.targets} in {report.split}"]
    return f"{name} {' '.join(settings)}: {', '.join(figures)}, {minutes:.1f} minutes"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("scenes", "text"))
    parser.add_argument("--data", type=Path, help="ICDAR 2015 or MSRA-TD500, for text")
    parser.add_argument("--without", action="store_true", help="train without the heading")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--split", default="test", help="held-out leaves the test images unseen")
    parser.add_argument("--out", type=Path, help="keeps the data and the runs, for other calls")
    arguments = parser.parse_args()
    if arguments.case == "text" and not arguments.data:
        parser.error("text needs --data")
    with tempfile.TemporaryDirectory() as temporary:
        print(measure(arguments, arguments.out or Path(temporary)))
