"""Independent oracles and small builders for the tests."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from shapely import affinity

from rotdet.data.objects import Objects
from rotdet.data.records import Detections, Sample

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def polygon(box):
    cx, cy, w, h, theta = map(float, box)
    upright = shapely.box(-w / 2, -h / 2, w / 2, h / 2)
    return affinity.translate(affinity.rotate(upright, theta, (0, 0), use_radians=True), cx, cy)


def polygon_iou(a, b):
    shared = a.intersection(b).area
    return shared / (a.area + b.area - shared) if shared else 0.0


def shapely_iou(a, b):
    return np.array([polygon_iou(polygon(x), polygon(y)) for x, y in zip(a, b, strict=True)])


def random_boxes(rng, count, spread=100.0, sides=(4, 80)):
    places, sizes = rng.uniform(0, spread, (count, 2)), rng.uniform(*sides, (count, 2))
    return np.c_[places, sizes, rng.uniform(-math.pi, math.pi, count)]


def rectangle(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def pointing(degrees, depth, width, centres=((0, 0),)):
    """Rectangles whose first edge, of this `width`, faces so many degrees from +x towards +y."""
    level = (depth * np.array([1, 1, -1, -1]) + 1j * width * np.array([-1, 1, 1, -1])) / 2
    turned = np.exp(1j * np.radians(degrees))[:, None] * level
    return np.stack([turned.real, turned.imag], axis=-1) + np.array(centres)[:, None]


def first_edges(corners):
    """The degrees from each centre to the middle of its first edge."""
    x, y = (corners[:, :2].mean(axis=1) - corners.mean(axis=1)).T
    return np.degrees(np.arctan2(y, x))


def sample(corners, labels=None, ignore=None, name="a"):
    corners = np.array(corners, float).reshape(-1, 4, 2)
    labels = np.zeros(len(corners), int) if labels is None else np.array(labels)
    ignore = np.zeros(len(corners), bool) if ignore is None else np.array(ignore, bool)
    return Sample(name, Objects(corners, labels, ignore), Path(f"{name}.txt"))


def detections(corners, scores, labels=None, classes=("thing",)):
    labels = np.zeros(len(scores), int) if labels is None else np.array(labels)
    corners = np.array(corners, float).reshape(-1, 4, 2)
    return Detections(corners, np.array(scores, float), labels, classes)


def write_tree(root, files):
    """Writes text or bytes, or for a (width, height) an image, at each relative path."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("RGB", content, (len(name), 90, 30)).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


# The least network that has every kind of state. It compiles in a few seconds.
SMALLEST = [
    *("model.stages=2", "model.max_level=3", "model.width=8", "model.tower_depth=0"),
    *("model.anchor_scales=1", "data.crop_size=64", "train.average=0.2", "train.validations=1"),
]


def built(name, *overrides):
    """A detector for three classes, and its optimiser."""
    import rotdet
    from rotdet.training.optimiser import make_optimiser

    detector = rotdet.build_detector(
        rotdet.load_config(name, overrides), ["boat", "court", "truck"]
    )
    return detector, make_optimiser(detector.settings.train)


def launch(data, workdir, *settings, flags=(), **environment):
    """Starts launch.py on the smallest network."""
    settings = [f"--config.{setting}" for setting in (f"data.path={data}", *SMALLEST, *settings)]
    command = [sys.executable, "launch.py", "--config=demo", f"--workdir={workdir}"]
    return subprocess.Popen(
        [*command, *settings, *flags],
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=os.environ | environment,
    )


def finish(process, status=0):
    """What a process said, once it has ended as expected."""
    try:
        said = process.communicate(timeout=300)[1]
    finally:
        process.kill()
    assert status in (None, process.returncode), said
    return said


def metrics(workdir):
    path = workdir / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def wait_for_step(process, workdir, step):
    while not any(row["step"] >= step for row in metrics(workdir)[-1:]):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=ROOT, env=os.environ | environment, timeout=400
    )


def area_ap_by_shapely(samples, rows, threshold):
    """VOC12 AP of one class, the slow way. `rows` are (image name, score, eight numbers)."""
    targets = {s.name: [shapely.Polygon(c) for c in s.corners] for s in samples}
    taken, hits = set(), []
    for name, _, xy in sorted(rows, key=lambda row: -row[1]):
        found = shapely.Polygon(np.reshape(xy, (4, 2)))
        overlaps = [polygon_iou(found, target) for target in targets[name]] or [0]
        best = name, int(np.argmax(overlaps))
        hits.append(max(overlaps) > threshold and best not in taken)
        if hits[-1]:
            taken.add(best)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    total = sum(map(len, targets.values()))
    return sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / total
