"""Times `rotdet predict` on an imported checkpoint beside mmrotate 1.x, from reading to writing.

mmrotate_speed.py CHECKPOINT SCENES --python PYTHON [--images N]

CHECKPOINT may be one that mmrotate_parity.py has kept, and PYTHON is as there. Both sides see
tiles of 1,024 px made of SCENES, with a cut-off that leaves about 50 boxes in each. Each runs as a
whole process on one image and on all, which separates its start from its time for an image.
"""

import argparse
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import ROTDET, run
from PIL import Image

import rotdet
from rotdet.importing.checkpoint import read_checkpoint

SIDE, BOXES = 1024, 50


def write_tiles(scenes: Path, folder: Path, count: int) -> None:
    paths = sorted(scenes.iterdir())
    (folder / "all").mkdir(), (folder / "one").mkdir()
    for number in range(count):
        scene = np.asarray(Image.open(paths[number % len(paths)]).convert("RGB"))
        tile = np.pad(scene, ((7 * number, SIDE), (0, SIDE), (0, 0)), "wrap")[:SIDE, :SIDE]
        Image.fromarray(tile).save(folder / f"all/{number}.png", compress_level=1)
    shutil.copy(folder / "all/0.png", folder / "one")


def timed(*command: object) -> np.ndarray:
    """Seconds on the clock, and of the processor."""
    before, seconds = sum(os.times()[2:4]), run(*command).seconds
    return np.array([seconds, sum(os.times()[2:4]) - before])


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--python", required=True)
    parser.add_argument("--images", type=int, default=20)
    given = parser.parse_args()
    write_tiles(given.scenes, folder, given.images)
    text, config = read_checkpoint(given.checkpoint)[1]["cfg"], folder / "config.py"
    config.write_text(re.sub(r"\b(scale|size)=\(.*?\)", rf"\1=({SIDE}, {SIDE})", text, flags=re.S))
    model = rotdet.import_model(given.checkpoint, folder / "model.safetensors", config=config)
    # This also fills the cache of compiled programs, as a user's first run does.
    scores = rotdet.Detector.load(model)(folder / "one/0.png", min_score=0.001).scores
    cut_off = scores[:BOXES][-1]
    side = Path(__file__).with_name("mmrotate_side.py")
    seconds = {}
    for images in ("one", "all"):
        (out := folder / f"out_{images}").mkdir()
        ours = ROTDET, "predict", "--model", model.path, folder / images, "--out", out / "ours"
        seconds["rotdet", images] = timed(*ours, "--min-score", cut_off)
        theirs = given.python, side, "predict", given.checkpoint, config, folder / images, out
        seconds["mmrotate", images] = timed("env", "-u", "PYTHONPATH", *theirs, cut_off)
    rows = {"One image": "one", f"{given.images} images": "all", "Each further image": "each"}
    for name in ("rotdet", "mmrotate"):
        seconds[name, "each"] = (seconds[name, "all"] - seconds[name, "one"]) / (given.images - 1)
    print(f"{len(os.sched_getaffinity(0))} cores; seconds on the clock (and of the processor)")
    print("| | rotdet | mmrotate | Times as fast |")
    for title, key in rows.items():
        own, other = seconds["rotdet", key], seconds["mmrotate", key]
        print(f"| {title} |", *(f"{a:.2f} ({b:.2f}) |" for a, b in (own, other, other / own)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
