"""Imports checkpoints that mmrotate has just trained, and compares what the two make of them.

mmrotate_parity.py NWPU FOLDER --python PYTHON --old PACKAGES [--case NAME]...
mmrotate_parity.py NWPU FOLDER --python PYTHON --old PACKAGES --for-tests tests/stored/mmrotate.zip

PYTHON has conda-forge's mmcv 2.2.0, with mmdet 3.3.0, mmrotate 1.0.0rc1, OpenCV and safetensors.
PACKAGES is a folder with mmrotate 0.3.4, mmdet 2.28.2 and mmcv 1.7.2 (`pip install --no-deps
--target`), whose mmcv has a link to the compiled `_ext` of 2.2.0. FOLDER keeps the checkpoints and
mmrotate's answers, so a second run only compares.
"""

import argparse
import dataclasses
import math
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from mmrotate_cases import CASES, CROP, SEEDED_VIEW, VIEW
from PIL import Image

import rotdet
from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.synthetic import write_scenes
from rotdet.detectors.assignment import BACKGROUND
from rotdet.images.tiling import cut_objects
from rotdet.importing.checkpoint import read_checkpoint
from rotdet.importing.converting import convert_checkpoint
from rotdet.models.backbones import BACKBONES
from rotdet.models.pretrained import find_weights
from rotdet.pipeline.padding import stack_examples
from rotdet.training.state import divided
from rotdet.training.trainable import TrainableDetector

# Four that fill a view, one that is enlarged to fill it, and one that must be padded.
TEST_SIZES = [(VIEW, VIEW)] * 4 + [(200, 200), (VIEW, 110)]
# With these, the two train alike.
TRAINING = {"retinanet": {}, "rtmdet": {"model.frozen_norms": False, "model.frozen_stages": 0}}


def write_crops(data: Path, folder: Path, sizes: dict[str, list[tuple[int, int]]]) -> None:
    """Crops around objects, with DOTA's rows beside them."""
    dataset, rng = rotdet.read_dataset(data), np.random.default_rng(0)
    classes = [name.replace(" ", "_") for name in dataset.classes]
    for split, wanted in sizes.items():
        (folder / split).mkdir(parents=True)
        samples = iter(rng.permutation(np.array(dataset.splits[split], object)))
        for number, size in enumerate(wanted):
            objects: Any = []
            while not len(objects):
                sample = next(samples)
                start = sample.corners[0].mean(axis=0) - rng.uniform(0.3, 0.7, 2) * size
                start = np.clip(start, 0, np.subtract(sample.size, size).clip(0)).astype(int)
                objects = cut_objects(sample.objects.replace(corners=sample.corners - start), size)
                objects = objects[~objects.ignore]
            path = folder / split / f"{number}.png"
            Image.open(sample.image).convert("RGB").crop(np.r_[start, start + size].tolist()).save(
                path
            )
            rows = zip(objects.corners.reshape(-1, 8).round(2), objects.labels, strict=True)
            lines = [f"{' '.join(map(str, quad))} {classes[label]} 0\n" for quad, label in rows]
            path.with_suffix(".txt").write_text("".join(lines))
    (folder / "classes.txt").write_text("\n".join(classes))


def ask_mmrotate(arguments: argparse.Namespace, folder: Path, names: list[str]) -> None:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    for depth in (18, 50):
        weights = find_weights(BACKBONES[f"resnet{depth}"].hub_name, "imagenet")
        environment[f"RESNET{depth}"] = str(weights)
    side = Path(__file__).with_name("mmrotate_side.py")
    for version, packages in (("0.3", {"PYTHONPATH": arguments.old}), ("1.x", {})):
        if new := [n for n in names if version in n and not (folder / f"{n}.npz").exists()]:
            command = [arguments.python, side, "answer", folder, *new]
            subprocess.run(command, env=environment | packages, check=True, stdout=sys.stderr)


def in_our_order(theirs: np.ndarray, anchors: int) -> np.ndarray:
    """(cells, channels) as (anchors, size). Their nine anchors go by ratio first, ours by size."""
    side = math.isqrt(anchors)
    return (
        theirs.reshape(len(theirs), side, side, -1)
        .swapaxes(1, 2)
        .reshape(len(theirs) * anchors, -1)
    )


def raw_gap(detector: Any, theirs: Any, image: np.ndarray, name: str) -> str:
    """The largest difference in any output of any head.

    R3Det refines each cell's best anchor. If rounding decides that, its level is left out.
    """

    def outputs(variables: Any) -> Any:
        heads = detector.head_outputs(variables, image[None])
        return [(head.logits[0], head.outputs[0], head.strides) for head in heads]

    gaps, compared, note = [], slice(None), ""
    for number, (logits, boxes, strides) in enumerate(jax.jit(outputs)(detector.variables)):
        anchors = len(logits) // len(theirs[f"logits{number}"])
        expected = in_our_order(theirs[f"boxes{number}"], anchors)
        if "rtmdet" in name:  # Its head goes on to give pixels.
            logarithms = detector.run.settings.loss.options["box_code"] == "log_distances"
            expected = expected / np.asarray(strides)[:, None]
            expected = np.c_[np.log(expected) if logarithms else expected, theirs["angles0"]]
        elif "retinanet-le135" in name:  # Its angles are in half turns.
            boxes = boxes / np.array([1, 1, 1, 1, math.pi])
        both = np.stack([logits, in_our_order(theirs[f"logits{number}"], anchors)])
        gaps += [np.abs(gap[compared]).max() for gap in (boxes - expected, both[0] - both[1])]
        if "r3det" in name and number == 0:
            best = both.max(axis=-1).reshape(2, -1, anchors).argmax(axis=-1)
            strides, tied = np.asarray(strides)[::anchors], best[0] != best[1]
            compared = ~np.isin(strides, strides[tied])
            note = f", but for {tied.sum()} tie" if tied.any() else ""
    return f"{max(gaps):.1e}{note}"


def corner_gaps(found: Any, rows: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, int]:
    """For each detection of either, how far a corner is from those of the other's nearest.

    rotdet reports no box that is centred over 3 px outside the image. Those are only counted.
    """
    gaps = np.linalg.norm(
        found.corners[:, None, :, None] - geometry.to_corners(rows[:, :5])[None, :, None], axis=-1
    )
    gaps = np.where(found.labels[:, None] == rows[:, 6], gaps.min(axis=3).max(axis=2), np.inf)
    inside = (np.abs(rows[:, :2] - np.divide(size, 2)) < np.divide(size, 2) + 3).all(axis=1)
    nearest = gaps.min(axis=1, initial=np.inf), gaps.min(axis=0, initial=np.inf)[inside]
    return np.concatenate(nearest), int((~inside).sum())


def compare_predictions(name: str, folder: Path, theirs: Any) -> None:
    model = rotdet.import_model(folder / f"{name}.pth", folder / f"{name}.safetensors")
    detector, paths = rotdet.Detector.load(model), sorted(folder.glob("test/*.png"))
    raw = raw_gap(detector, theirs, np.asarray(Image.open(paths[0])), name)
    found = [detector(path, min_score=float(theirs[f"min_score{path.stem}"])) for path in paths]
    results = [
        corner_gaps(ours, theirs[f"found{number}"], size)
        for number, (ours, size) in enumerate(zip(found, TEST_SIZES, strict=True))
    ]
    cells = [name, raw]
    for part in (results[:-1], results[-1:]):
        gaps = np.concatenate([own for own, _ in part])
        same = gaps[gaps <= 0.1]
        cells.append(f"{len(same)} of {len(gaps)}, by {same.max(initial=0):.4f} px")
    print("|", " | ".join(cells), f"| {sum(outside for _, outside in results)} |", flush=True)


def compare_training(name: str, folder: Path, theirs: Any) -> None:
    tensors, meta = read_checkpoint(folder / f"{name}.pth")
    run, weights = convert_checkpoint(tensors, meta)
    examples = []
    for number, path in enumerate(sorted(folder.glob("train/*.png"))[-4:]):
        rows = theirs[f"objects{number}"]
        objects = Objects(geometry.to_corners(rows[:, :5]), labels=rows[:, 5].astype(int))
        examples.append(objects.arrays() | {"image": np.asarray(Image.open(path))})
    batch = stack_examples(examples, 32)
    settings = run.settings.changed(TRAINING[run.settings.model.name])
    ours = TrainableDetector(dataclasses.replace(run, settings=settings), {})
    trained, fixed = divided(weights.variables, settings.model)
    gradients, (parts, _) = jax.jit(jax.grad(ours.loss, has_aux=True))(trained, fixed, batch)

    def matches(variables: Any) -> Any:
        tree = unflatten_dict(variables, sep="/")
        networks = ours.network, ours.network.clone(force_matches=False)
        heads = [n.apply(tree, batch["image"], batch, mutable="batch_stats")[0] for n in networks]
        return [head[0].match(batch) for head in heads]

    for key, own in zip(
        ("matches", "unforced_matches"), jax.jit(matches)(weights.variables), strict=True
    ):
        anchors = ours.network.anchors.per_cell
        expected = in_our_order(theirs[key].reshape(-1, anchors), anchors).reshape(own.shape) - 1
        print(
            f"{name}, {key}: {np.sum(own != expected)} of {own.size} differ; "
            f"{np.sum(expected > BACKGROUND)} have an object in mmrotate, {np.sum(own >= 0)} here"
        )
    losses = np.array([parts["class_loss"], parts["box_loss"]])
    print(f"{name}, losses: {losses}, differing by {np.abs(losses - theirs['losses']).max():.1e}")
    # In these cases the import only reorders numbers, so it carries gradients over too.
    given = {key: theirs.get(f"gradient/{key}", 0 * value) for key, value in tensors.items()}
    expected = convert_checkpoint(given, meta)[1].variables
    norms = np.array(
        [[np.linalg.norm(x) for x in (g - expected[k], expected[k])] for k, g in gradients.items()]
    )
    largest = max(np.abs(g - expected[k]).max() for k, g in gradients.items())
    gap, size = np.linalg.norm(norms, axis=0)
    # A bias that a live norm cancels has no gradient but rounding, hence the floor.
    whole, worst = gap / size, np.max(norms[:, 0] / norms[:, 1].clip(1e-5 * size))
    print(
        f"{name}, gradients of {len(norms)} arrays: the largest difference is {largest:.1e}; "
        f"as a share of their norm, {whole:.1e} in all and {worst:.1e} at worst",
        flush=True,
    )


def write_for_tests(arguments: argparse.Namespace) -> None:
    """Seeded checkpoints, with mmrotate's answers for a generated image."""
    folder, names = arguments.folder / "seeded", [name for name in CASES if "seeded" in name]
    if not folder.exists():
        scenes = write_scenes(folder / "scenes", {"train": 4, "test": 2})
        write_crops(scenes, folder, {"train": [(CROP, CROP)] * 2, "test": [(SEEDED_VIEW, 50)]})
    ask_mmrotate(arguments, folder, names)
    with zipfile.ZipFile(arguments.for_tests, "w", zipfile.ZIP_LZMA) as archive:
        archive.write(folder / "test/0.png", "image.png")
        for path in (folder / f"{name}.{suffix}" for name in names for suffix in ("pth", "npz")):
            archive.write(path, path.name.removeprefix("seeded-"))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", required=True)
    parser.add_argument("--old", default="")
    trained = [name for name in CASES if "seeded" not in name]
    parser.add_argument("--case", action="append", choices=trained)
    parser.add_argument("--for-tests", type=Path)
    arguments = parser.parse_args()
    if arguments.for_tests:
        return write_for_tests(arguments)
    folder, names = arguments.folder, arguments.case or trained
    if not (folder / "classes.txt").exists():
        write_crops(arguments.data, folder, {"train": [(CROP, CROP)] * 80, "test": TEST_SIZES})
    ask_mmrotate(arguments, folder, names)
    answers = {name: np.load(folder / f"{name}.npz") for name in names}
    print("| Case | Raw outputs | Same detections | In a padded view | Outside |")
    for name in names:
        compare_predictions(name, folder, answers[name])
    for name in (name for name in names if CASES[name].losses):
        compare_training(name, folder, answers[name])


if __name__ == "__main__":
    main()
