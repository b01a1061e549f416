"""Checks that other projects' readers find in rotdet's output what rotdet meant to write.

    python benchmarks/outside_readers.py --peers PATH/TO/venv/bin/python

That environment needs pycocotools, supervision, datumaro, label-studio-sdk, labelme and
ultralytics, and not rotdet. Each format is written twice, as detections and by `convert`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

CLASSES = ("storage tank", "bateau à voile", "no")
SIZES = {"quay one": (640, 400), "mole": (300, 500), "empty": (64, 64)}
COUNT = 50
TOLERANCE = 0.01  # In pixels.
Found = Iterator[tuple[str, str, Any]]  # Each object's image file, class and corners.


def pycocotools(folder: Path) -> Found:
    from pycocotools.coco import COCO

    coco = COCO(folder / "annotations.json")
    for item in coco.anns.values():
        # Its mask, its box and the stated area all come from the one polygon.
        assert abs(coco.annToMask(item).sum() / item["area"] - 1) < 0.5
        points = np.reshape(item["segmentation"], (4, 2))
        assert np.allclose(item["bbox"], [*points.min(0), *np.ptp(points, axis=0)], atol=1e-4)
        yield (
            coco.imgs[item["image_id"]]["file_name"],
            coco.cats[item["category_id"]]["name"],
            points,
        )


def _yolo_place(folder: Path) -> Path:
    return folder / "dataset" if (folder / "dataset").exists() else folder


def supervision(folder: Path) -> Found:
    import supervision as sv

    parts = _yolo_place(folder) / "images", _yolo_place(folder) / "labels", folder / "data.yaml"
    data = sv.DetectionDataset.from_yolo(*map(str, parts), is_obb=True)
    for path, found in data.annotations.items():
        for label, points in zip(found.class_id, found.data.get("xyxyxyxy", []), strict=True):
            yield path, data.classes[label], points


def ultralytics(folder: Path) -> Found:
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(str(folder / "data.yaml"), autodownload=False)
    for image in YOLODataset(data["val"], data=data, task="obb", augment=False).labels:
        for label, points in zip(image["cls"][:, 0], image["segments"], strict=True):
            yield image["im_file"], data["names"][int(label)], points * image["shape"][::-1]


def _datumaro(path: Path, kind: str) -> Found:
    import datumaro

    data = datumaro.Dataset.import_from(str(path), kind)
    names = data.categories()[datumaro.AnnotationType.label]
    for item in data:
        # From COCO it makes an upright box as well as each polygon.
        for shape in (s for s in item.annotations if s.type != datumaro.AnnotationType.bbox):
            is_box = shape.type == datumaro.AnnotationType.rotated_bbox
            assert is_box or kind != "cvat", "a rotated box became a polygon"
            points = shape.as_polygon() if is_box else shape.points
            yield item.media.path, names[shape.label].name, np.reshape(points, (4, 2))


def datumaro_cvat(folder: Path) -> Found:
    return _datumaro(folder / "annotations.xml", "cvat")


def datumaro_coco(folder: Path) -> Found:
    # Datumaro looks for annotations/instances_<subset>.json and images/<subset>.
    (folder / "annotations").mkdir()
    (folder / "annotations/instances_a.json").write_bytes(
        (folder / "annotations.json").read_bytes()
    )
    (folder / "images/a").symlink_to(".")
    return _datumaro(folder, "coco_instances")


def label_studio(folder: Path) -> Found:
    from urllib.parse import unquote

    from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb
    from label_studio_sdk.label_interface import LabelInterface

    interface = LabelInterface((folder / "labeling_config.xml").read_text("utf-8"))
    interface.validate()
    for task in json.loads((folder / "tasks.json").read_bytes()):
        (entry,) = task.get("predictions") or task["annotations"]
        assert not (errors := interface.validate_prediction(entry, return_errors=True)), errors
        for result in entry["result"]:
            if result["type"] == "rectanglelabels":
                points = convert_annotation_to_yolo_obb(result | result["value"], normalize=False)
                yield unquote(task["data"]["image"]), result["value"]["rectanglelabels"][0], points


def labelme(folder: Path) -> Found:
    from labelme import LabelFile

    for path in folder.glob("images/*.json"):
        for shape in LabelFile(str(path)).shapes:
            assert shape["shape_type"] == "oriented_rectangle"
            yield path.name, shape["label"], shape["points"]


READERS = {
    "coco": (pycocotools, datumaro_coco),
    "cvat": (datumaro_cvat,),
    "yolo": (supervision, ultralytics),
    "label-studio": (label_studio,),
    "labelme": (labelme,),
}


def write_everything(root: Path) -> None:
    """Random boxes at every angle, some over the image's border, in each format."""
    from PIL import Image

    from rotdet import geometry, read_dataset
    from rotdet.data.records import Detections
    from rotdet.labels.converting import convert
    from rotdet.labels.writing import Predicted, write_detections
    from rotdet.outputs import Outputs

    rng, images, truth = np.random.default_rng(0), [], {}
    for name, size in SIZES.items():
        count = 0 if name == "empty" else COUNT
        centres, sides = rng.uniform(0.02, 0.98, (count, 2)) * size, rng.uniform(20, 60, (count, 2))
        corners = geometry.to_corners(np.c_[centres, sides, rng.uniform(-4, 4, count)])
        found = Detections(corners, rng.random(count), rng.integers(3, size=count), CLASSES)
        Image.new("RGB", size).save(root / f"{name}.png")
        images.append(Predicted(name, found, root / f"{name}.png", size))
        truth[name] = list(zip(found.names, corners.tolist(), strict=True))
    (root / "truth.json").write_text(json.dumps(truth))
    for kind in READERS:
        write_detections(images, CLASSES, kind, Outputs(root / "predict" / kind, "predict"))
    data = read_dataset(root / "predict/coco")
    for sample in data.samples:
        sample.objects.ignore[::7] = True
    for kind in READERS:
        convert(data, kind, root / "convert" / kind)


def worst_error(found: Found, truth: dict[str, list[Any]]) -> float:
    """The furthest that a corner is from its place. Raises if objects or classes differ."""
    worst, left = 0.0, {name: list(objects) for name, objects in truth.items()}
    for path, name, points in found:
        objects = left[Path(path).stem]
        gaps = [
            np.linalg.norm(np.array(c)[:, None] - points, axis=-1).min(1).max() for _, c in objects
        ]
        assert objects.pop(int(np.argmin(gaps)))[0] == name
        worst = max(worst, min(gaps))
    assert not any(left.values()), "objects are missing"
    return worst


def read_everything(root: Path) -> int:
    truth, lines, failed = json.loads((root / "truth.json").read_text()), [], False
    for command in ("predict", "convert"):
        for kind, readers in READERS.items():
            for reader in readers:
                error = worst_error(reader(root / command / kind), truth)
                failed |= error > TOLERANCE
                lines.append(f"{command:8} {kind:13} {reader.__name__:14} {error:.1e} px")
    print(*lines, sep="\n")
    return int(failed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the readers")
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.read:
        return read_everything(arguments.read)
    with tempfile.TemporaryDirectory() as root:
        write_everything(Path(root))
        environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": root}
        command = [arguments.peers, __file__, "--read", root]
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
