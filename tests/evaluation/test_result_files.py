import json

import numpy as np
import pytest
import rasterio

from rotdet.labels.formats import WRITERS
from rotdet.labels.writing import Predicted, write_detections
from rotdet.outputs import Outputs
from tests.support import detections, write_tree

SKIFF, BARGE = "10 10 50 10 50 30 10 30", "60 60 90 60 90 70 60 70"
DATA = {"data/a.png": (100, 100), "data/a.txt": f"{SKIFF} skiff\n{BARGE} barge"}
YOLO_ROWS = "{} .1 .1 .5 .1 .5 .3 .1 .3 0.9\n{} .6 .6 .9 .6 .9 .7 .6 .7 0.8"


@pytest.fixture
def scored(tmp_path, cli):
    """Writes files, scores `found` against `data`, and gives AP50 or else the refusal."""

    def run(files, *options, found="found"):
        write_tree(tmp_path, files)
        given = "--data", tmp_path / "data", "--detections", tmp_path / found
        status, output, said = cli("evaluate", *given, "--json", *options)
        assert status in (0, 2)
        return said if status else pytest.approx(json.loads(output)["scores"]["50"])

    return run


@pytest.mark.parametrize("kind", WRITERS)
def test_everything_that_predict_writes_can_be_scored(tmp_path, scored, kind):
    """A hit, a false alarm and a hit, in images and classes with awkward names."""
    classes, stems = ("storage tank", "a,b", "a-b"), ("#1", "50% v1.2")
    boxes = np.array([[10, 10, 50, 20, 45, 40, 5, 30], [60, 60, 90, 66, 88, 76, 58, 70]], float)
    annotations = [
        {
            "image_id": image,
            "category_id": label,
            "segmentation": [(boxes[image] + [100 * label, 0] * 4).tolist()],
        }
        for image in range(2)
        for label in range(3)
    ]
    labels = {
        "images": [{"id": i, "file_name": f"{stem}.tif"} for i, stem in enumerate(stems)],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
        "annotations": annotations,
    }
    write_tree(tmp_path, {"data/labels.json": json.dumps(labels)})
    images = []
    for index, stem in enumerate(stems):
        path, place = (
            tmp_path / f"data/{stem}.tif",
            rasterio.Affine(1, 0, 5e5 + 999 * index, 0, -1, 6e6),
        )
        rasterio.open(path, "w", "GTiff", 300, 100, 3, "EPSG:32633", place, "uint8").close()
        # The first image also has a detection where only the second has an object.
        rows = [(0, 0.9), (1, 0.8)] if index == 0 else [(1, 0.7)]
        corners = [boxes[box] + [100 * label, 0] * 4 for box, _ in rows for label in range(3)]
        scores, own_order = np.repeat([score for _, score in rows], 3), [2, 1, 0] * len(rows)
        images.append(
            Predicted(stem, detections(corners, scores, own_order, classes[::-1]), path, (300, 100))
        )
    write_detections(images, classes[::-1], kind, Outputs(tmp_path / "found", "predict"))
    if kind == "icdar":
        assert scored({}, "--protocol", "icdar") == 2 * 6 / (9 + 6)
        assert "--protocol icdar" in scored({})
    else:
        assert scored({}, "--protocol", "area") == (1 + 2 / 3) / 2


@pytest.mark.parametrize("name", ["results-ultralytics-json", "results-detectron2-json"])
def test_other_tools_json_is_scored(shared, cli, name):
    folder = shared / "cases/files"
    case = json.loads((folder / "expected.json").read_text())[name]
    for found in (case["detections"], name):
        given = "--data", folder / case["path"], "--detections", folder / found
        assert json.loads(cli("evaluate", *given, "--json")[1])["scores"]["95"] == pytest.approx(1)


def test_an_image_may_be_named_in_any_case_and_with_its_suffix(scored):
    files = {"found/Task1_Skiff.txt": f"A 0.9 {SKIFF}", "found/Task1_barge.txt": f"a.JPG 1 {BARGE}"}
    assert scored(DATA | files) == 1


def test_yolo_results_use_their_own_list_of_classes(scored):
    files = {
        "found/labels/a.txt": YOLO_ROWS.format(0, 1),
        "found/classes.txt": "skiff\r\nbarge\r\n",
    }
    assert scored(DATA | files) == 1 and scored({}, found="found/labels") == 1
    assert "classes.txt:2: is blank" in scored({"found/classes.txt": "skiff\n\nbarge"})
    numbered = {"data/a.txt": f"{SKIFF} 2 0\n{BARGE} 1 0", "found/classes.txt": "2\n1"}
    assert scored(numbered, "--data-format", "dota") == 1


def test_yolo_results_without_a_list_follow_the_data_unless_that_is_unclear(scored):
    assert scored(DATA | {"found/a.txt": YOLO_ROWS.format(1, 0)}) == 1
    assert "class number 2 is beyond" in scored({"found/a.txt": YOLO_ROWS.format(2, 0)})
    numbered = {"data/a.txt": f"{SKIFF} 2 0\n{BARGE} 1 0", "found/a.txt": YOLO_ROWS.format(2, 1)}
    assert scored(numbered, "--data-format", "dota") == 1
    unclear = scored({"found/a.txt": YOLO_ROWS.format(1, 1)}, "--data-format", "dota")
    assert "may mean '2' or '1'" in unclear


def entries(*changes):
    polygons = [list(map(int, row.split())) for row in (SKIFF, BARGE)]
    rows = [
        {"image_id": 7, "score": 0.9, "poly": p} | c
        for p, c in zip(polygons, changes, strict=False)
    ]
    return json.dumps([{key: v for key, v in row.items() if v is not None} for row in rows])


@pytest.mark.parametrize(("skiff", "barge"), [(1, 0), (2, 1)])
def test_ultralytics_counts_classes_from_either_number(scored, skiff, barge):
    files = {"data/007.txt": DATA["data/a.txt"]}
    found = entries({"category_id": skiff}, {"category_id": barge})
    assert scored(files | {"found/predictions.json": found}) == 1


TURNED = {"category_id": 2, "file_name": "a.png", "poly": None}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "0 .1 .1 .5 .1 .5 .3 .1 .3", "save_conf=True"),
        ("Task1_skiff.txt", f"a {SKIFF} 0.9", "Task1_skiff.txt:1: seems to end in the score"),
        ("Task1_skiff.txt", "a 0.9 .1 .1 .5 .1 .5 .3 .1 .3", "Give them in pixels"),
        ("Task1_skiff.txt", f"a nan {SKIFF}", "not a finite number"),
        ("Task1_crane.txt", f"a 0.9 {SKIFF}", "'crane' is not one of barge, skiff"),
        ("Task1_skiff.txt", f"b 0.9 {SKIFF}", "Check --split"),
        ("UNFINISHED", "", "has not finished"),
        ("p.json", entries({"category_id": 1}), "may mean 'barge' or 'skiff'"),
        ("p.json", entries(TURNED | {"bbox": [30, 20, 40, 20, 0.5]}), "no `bbox_mode`"),
        ("p.json", entries(TURNED | {"bbox": [10, 10, 40, 20], "angle": 9}), "`angle` may"),
        ("p.json", entries(TURNED | {"bbox": [10, 10, 40, 20], "score": "high"}), "`score` is"),
        ("p.json", entries(TURNED | {"file_name": None}), "ids of a COCO file"),
        ("p.json", '[{"image_id": 1}, 3]', "a list of detections"),
        ("detections.json", '{"images": [{"name": "a"}]}', "`detections` is missing"),
    ],
)
def test_what_cannot_be_accounted_for_is_refused(scored, name, content, cause):
    assert cause in scored(DATA | {f"found/{name}": content})


def test_results_on_a_namesake_in_another_split_are_not_scored(tmp_path, scored):
    files = {
        f"data/{split}/{n[5:]}": content
        for n, content in DATA.items()
        for split in ("train", "val")
    }
    found = {"class": "skiff", "score": 1, "corners": list(map(int, SKIFF.split()))}
    image = {"file": str(tmp_path / "data/train/a.png"), "detections": [found]}
    files["found/detections.json"] = json.dumps({"images": [image]})
    assert "Check --split" in scored(files)
    assert scored({}, "--split", "train", "--protocol", "area") == 0.5
