"""Scores a model on one large TIFF paved with a split's images, and on those images one by one.

python benchmarks/large_scene.py MODEL DATA [--side 12000]
"""

import argparse
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from common import ROTDET, evaluate, run
from PIL import Image

from rotdet import read_dataset
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.labels.formats import dota


def pave(samples: Sequence[Sample], classes: Sequence[str], side: int, folder: Path) -> int:
    """Writes scene.tif a row of images at a time, and its labels. Returns the object count."""
    pictures = [(sample, np.asarray(Image.open(sample.image).convert("RGB"))) for sample in samples]
    pictures.sort(key=lambda pair: len(pair[1]))  # Rows of like height leave small gaps.
    queue, placed, top = itertools.cycle(pictures), [], 0
    sample, pixels = next(queue)
    profile = {"dtype": "uint8", "tiled": True, "crs": "EPSG:32633", "bigtiff": "if_safer"}
    placement = rasterio.Affine(5, 0, 4e5, 0, -5, 5e6)
    with rasterio.open(
        folder / "scene.tif", "w", "GTiff", side, side, 3, transform=placement, **profile
    ) as tiff:
        while top + len(pixels) <= side:
            left, bottom = 0, top
            while left + pixels.shape[1] <= side and top + len(pixels) <= side:
                height, width, _ = pixels.shape
                tiff.write(
                    np.moveaxis(pixels, -1, 0), window=((top, top + height), (left, left + width))
                )
                placed.append(
                    (sample.corners + np.array([left, top]), sample.labels, sample.ignore)
                )
                left, bottom = left + width, max(bottom, top + height)
                sample, pixels = next(queue)
            top = bottom
    scene = Sample(
        "scene", Objects(*map(np.concatenate, zip(*placed, strict=True))), folder / "scene.txt"
    )
    scene.label_file.write_text(dota.label_text(scene, classes))
    return len(scene.labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--side", type=int, default=12_000)
    options = parser.parse_args()

    # A child's peak memory starts from its parent's, which GDAL's write cache would inflate.
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", 64 << 20)
    dataset = read_dataset(options.data)
    with tempfile.TemporaryDirectory() as scene, tempfile.TemporaryDirectory() as found:
        count = pave(
            dataset.split(dataset.scoring_split), dataset.classes, options.side, Path(scene)
        )
        predicted = run(
            ROTDET, "predict", "--model", options.model, scene, "--out", found, "--format", "dota"
        )
        whole = evaluate("--data", scene, "--detections", found, "--protocol", "area")["scores"]
    single = evaluate("--data", options.data, "--model", options.model, "--protocol", "area")[
        "scores"
    ]
    cost = f"{predicted.seconds:.0f} s, {predicted.peak_gigabytes:.2f} GB"
    print(f"{options.side} x {options.side} px, {count} objects: {cost}")
    print(f"AP50 {100 * whole['50']:.1f} on the scene, {100 * single['50']:.1f} one by one")
