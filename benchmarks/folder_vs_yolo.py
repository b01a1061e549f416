"""Times the prediction of a folder, from files to results, beside YOLO26n-obb at the same size.

python benchmarks/folder_vs_yolo.py MODEL IMAGES --peer-python PYTHON

The peer has random weights, which cost what trained ones do. It gets the model's classes, a
cut-off at which it reports about as many boxes, and the fastest of its settings.
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import IMPORT_YOLO, ROTDET, run

from rotdet.images.rasters import upright_size
from rotdet.inference.sources import with_folders_opened
from rotdet.workdir import open_model

# Both sides print the least time of two passes over the folder, after a first call.
TIMING = """
import json, sys, time

def timed(work, passes=2):
    times = []
    for _ in range(passes):
        start = time.perf_counter()
        boxes = work()
        times.append(time.perf_counter() - start)
    return dict(seconds=min(times), boxes=boxes)
"""

OUR_PROGRAM = """
from rotdet import Detector

detector = Detector.load(sys.argv[1])
count = lambda: sum(map(len, detector.stream(sys.argv[2])))
count()
print(json.dumps(timed(count)))
"""

PEER_PROGRAM = """
import cv2, torch
from ultralytics.nn.tasks import OBBModel

weights, folder, size, classes, boxes_each = *sys.argv[1:3], *map(json.loads, sys.argv[3:])
files = sorted(os.path.join(folder, name) for name in os.listdir(folder))
few = files[:: -(-len(files) // 4)]

# Without real statistics in its norms, its activations would fade, and all its scores be equal.
torch.manual_seed(0)
network = OBBModel("yolo26n-obb.yaml", nc=classes, verbose=False).train()
for layer in network.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
with torch.no_grad():
    pictures = [torch.tensor(cv2.resize(cv2.imread(file), (size, size))) for file in few]
    network(torch.stack(pictures).permute(0, 3, 1, 2) / 255)
torch.save({"model": network.eval(), "train_args": {"task": "obb"}}, weights)

def scores(model, source, options):
    results = model.predict(source, stream=True, verbose=False, **options)
    return [score for result in results for score in result.obb.conf.tolist()]

trials = []
for nms in (None, False):  # Its head with NMS, and the one that needs none.
    model, options = YOLO(weights), dict(imgsz=size, rect=True, device="cpu", nms=nms, conf=0.08)
    for sources, images in ((few, len(few)), ([folder], len(files))):  # Roughly, then exactly.
        wanted = max(1, round(boxes_each * images))
        while len(found := [s for one in sources for s in scores(model, one, options)]) < wanted:
            options["conf"] /= 2
            assert options["conf"] > 1e-9, "It cannot report so many boxes."
    options["conf"] = sorted(found)[-wanted] * (1 - 1e-6)
    for batch in (1, 8):
        own = options | dict(batch=batch)
        work = lambda model=model, own=own: len(scores(model, folder, own))
        trials.append((timed(work, 1)["seconds"], own, work))
# A batch's first call is slower, so each size of batch has more turns with its faster head.
finalists = [min(trials[first::2], key=lambda trial: trial[0]) for first in (0, 1)]
results = [timed(work) | dict(options=options) for _, options, work in finalists]
best = min(results, key=lambda result: result["seconds"])
print(json.dumps(best | dict(threads=torch.get_num_threads(), version=ultralytics.__version__)))
"""

PEER_COMMAND = """
import json
weights, folder, out, options = sys.argv[1:]
options = dict(stream=True, save_txt=True, verbose=False, project=out, **json.loads(options))
for _ in YOLO(weights).predict(folder, **options):
    pass
"""


def result_of(python: str, program: str, *arguments: object) -> dict[str, Any]:
    if not (output := run(python, "-c", program, *arguments).output):
        sys.exit(f"{python} has no ultralytics.")
    return json.loads(output.splitlines()[-1])


def compare(model: str, images: Path, python: str, megapixels: float, scratch: Path) -> None:
    trained, files = open_model(model)[0], list(with_folders_opened(images))
    sizes = [upright_size(file) for file in files]
    size = 32 * math.ceil(
        round(np.median([max(s) * trained.sizing.scale_for(s) for s in sizes])) / 32
    )
    count = megapixels * 1e6 / np.mean([trained.sizing.scaled_area(s) for s in sizes])
    chosen = np.unique(np.linspace(0, len(files) - 1, 8 * math.ceil(count / 8)).astype(int))
    (folder := scratch / "images").mkdir()
    for index in chosen:
        shutil.copyfile(files[index], folder / f"{index:06}{files[index].suffix}")

    ours = result_of(sys.executable, TIMING + OUR_PROGRAM, model, folder)
    weights, like = scratch / "peer.pt", (size, len(trained.classes), ours["boxes"] / len(chosen))
    program = f"{IMPORT_YOLO}import ultralytics\n{TIMING}{PEER_PROGRAM}"
    theirs = result_of(python, program, weights, folder, *like)
    settings = theirs["options"]
    commands = (
        [ROTDET, "predict", "--model", model, folder, "--out", scratch / "ours"],
        [python, "-c", IMPORT_YOLO + PEER_COMMAND, weights, folder, scratch, json.dumps(settings)],
    )
    whole = [run(*command).seconds for command in commands]
    each = [1000 * side["seconds"] / len(chosen) for side in (ours, theirs)]

    print(
        f"| {len(chosen)} images at {size} px | rotdet | YOLO26n-obb | Ratio |\n|---|---|---|---|"
    )
    for work, unit, (own, peers) in (
        ("An image, after the first call", "ms", each),
        ("The whole process", "s", whole),
    ):
        print(f"| {work} | {own:.1f} {unit} | {peers:.1f} {unit} | {peers / own:.2f} |")
    print(f"| Boxes reported | {ours['boxes']} | {theirs['boxes']} | |")
    print(
        f"\nCores: {len(os.sched_getaffinity(0))}. Ultralytics {theirs['version']} was fastest in "
        f"batches of {settings['batch']}, {'with' if settings['nms'] is None else 'without'} NMS "
        f"(threads: {theirs['threads']}). rotdet's programs came from its cache."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a workdir")
    parser.add_argument("images", type=Path, help="a folder of images like those of training")
    parser.add_argument("--peer-python", required=True, help="one that has ultralytics")
    about = "of scaled images to time, spread evenly over the folder"
    parser.add_argument("--megapixels", type=float, default=12, help=about)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each start would compile its libraries.
    with tempfile.TemporaryDirectory() as scratch:
        compare(
            options.model, options.images, options.peer_python, options.megapixels, Path(scratch)
        )
