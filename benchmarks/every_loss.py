"""Trains the demo's RetinaNet with each loss on generated scenes, and scores it on unseen ones.

python benchmarks/every_loss.py [LOSS...] [--set KEY=VALUE]...
"""

import argparse
import tempfile
from pathlib import Path

import rotdet
from rotdet.data.synthetic import write_scenes
from rotdet.detectors.loss_types import LOSSES
from rotdet.inference.scoring import score_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", default=list(LOSSES))
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()

    print("| `loss.name` | AP50 | AP75 | AP50:95 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scenes = write_scenes(Path(folder, "scenes"))
        for name in options.losses:
            settings = [
                f"data.path={scenes}",
                f"loss.name={name}",
                "train.validations=1",
                *options.set,
            ]
            rotdet.train(rotdet.load_config("demo", settings), Path(folder, name))
            detector = rotdet.Detector.load(Path(folder, name))
            scores = score_model(
                detector, rotdet.read_dataset(scenes), "test", protocol="area"
            ).scores
            figures = " | ".join(f"{100 * scores[key]:.1f}" for key in ("50", "75", "50:95"))
            print(f"| `{name}` | {figures} |", flush=True)
