"""The angle error on generated squares, with the default loss settings and the published ones.

python benchmarks/squares.py [--config NAME] [--set KEY=VALUE]...
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import rotdet
from rotdet import geometry
from rotdet.data.synthetic import write_scenes


def angle_errors(workdir: Path, scenes: Path) -> np.ndarray:
    """Degrees between each test square and its best detection; 45 if it has none."""
    samples, errors = rotdet.read_dataset(scenes).split("test"), []
    for sample, found in zip(samples, rotdet.Detector.load(workdir).stream(samples), strict=True):
        for square in geometry.from_points(sample.corners):
            overlaps = geometry.iou(square, found.boxes)
            turn = (
                found.boxes[overlaps.argmax(), 4] - square[4]
                if overlaps.max(initial=0) > 0.5
                else np.pi / 4
            )
            errors.append(np.degrees(abs(geometry.wrap_angle(turn, -np.pi / 4, np.pi / 2))))
    return np.array(errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="default")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--only", choices=("default", "published"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scenes = write_scenes(Path(folder, "scenes"), classes=["pad"])
        for name, change in (
            ("default", []),
            ("published", ["loss.square_weight=0", "loss.box_code=deltas"]),
        ):
            if options.only in (None, name):
                config = rotdet.load_config(
                    options.config, [f"data.path={scenes}", *options.set, *change]
                )
                rotdet.train(config, Path(folder, name))
                errors = angle_errors(Path(folder, name), scenes)
                print(
                    f"{name}: median error {np.median(errors):.2f} degrees on {len(errors)} squares"
                )
