"""Every writer, through `convert` and with detections, read back."""

import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

from rotdet import InputError, read_dataset
from rotdet.labels.formats.class_names import match_classes
from rotdet.labels.writing import Predicted, file_names, write_detections
from rotdet.outputs import Outputs
from tests.support import detections, polygon, rectangle, write_tree

BOX = np.array(polygon([50, 30, 40, 20, 2.5]).exterior.coords[:4])
FILES = {
    "train/images/a b.v2.png": (100, 80),
    "train/labelTxt/a b.v2.txt": (
        "10.25 10 60 12 58 30 8 25.5 small-car 1\n-5 40 30 40 30 90 -5 90 <no:&> 0\n"
        f"{' '.join(map(str, BOX.ravel()))} small-car 1"
    ),
    "train/images/empty.jpg": (30, 20),
    "train/labelTxt/empty.txt": "",
    "test/images/c.png": (64, 64),
    "test/labelTxt/c.txt": "1 1 20 1 20 9 1 9 small-car 0",
}
TOOLS = ("coco", "cvat", "label-studio", "labelme", "x-anylabeling")
LOSSES = {"yolo": ["difficult"], "icdar": ["rounded", "no classes"]}


@pytest.mark.parametrize("target", ["dota", "yolo", "icdar", *TOOLS])
def test_a_round_trip_keeps_what_the_format_holds_and_says_the_rest(tmp_path, cli, target):
    before = read_dataset(write_tree(tmp_path / "in", FILES))
    status, _, messages = cli("convert", tmp_path / "in", "--to", target, "--out", tmp_path / "out")
    after, said = read_dataset(tmp_path / "out"), LOSSES.get(target, [])
    assert (status, after.problems) == (0, [])
    assert len(messages.splitlines()) == len(said) and all(word in messages for word in said)
    assert list(after.splits) == list(before.splits)
    for old, new in zip(before.samples, after.samples, strict=True):
        assert (new.name, new.image.read_bytes()) == (old.name, old.image.read_bytes())
        np.testing.assert_allclose(
            new.corners, old.corners, atol=0.5 if target == "icdar" else 1e-5
        )
        assert new.ignore.tolist() == (old.ignore & (target != "yolo")).tolist()
        if target != "icdar":
            assert [after.classes[i] for i in new.labels] == [before.classes[i] for i in old.labels]


@pytest.mark.parametrize("target", ["icdar", *TOOLS])
def test_transcriptions_survive(tmp_path, cli, target):
    texts = ["12,34,A", "Latin,x", '"so"', "1", "1,000 円", "<&>"]
    items = [{"points": rectangle(1, 1, 20, 9), "transcription": text} for text in texts]
    write_tree(tmp_path / "in", {"a.png": (30, 20), "Label.txt": f"a.png\t{json.dumps(items)}"})
    cli("convert", tmp_path / "in", "--to", target, "--out", tmp_path / "out")
    assert read_dataset(tmp_path / "out").samples[0].texts == texts


@pytest.mark.parametrize("target", ["dota", *TOOLS])
def test_a_box_without_an_angle_gains_none_unannounced(tmp_path, cli, target):
    write_tree(tmp_path / "in", {"a.png": (30, 20), "a.txt": "0 0.5 0.5 0.2 0.4"})
    _, _, messages = cli("convert", tmp_path / "in", "--to", target, "--out", tmp_path / "out")
    (sample,) = read_dataset(tmp_path / "out").samples
    np.testing.assert_allclose(sample.corners, [rectangle(12, 6, 18, 14)])
    kept = target in ("coco", "labelme", "x-anylabeling")
    assert (sample.objects.upright.all(), "without an angle" in messages) == (kept, not kept)


def test_an_image_takes_its_world_file_along(tmp_path, cli):
    world = "2\n0\n0\n-2\n500000\n4000000\n"
    write_tree(tmp_path / "in", {"a.png": (30, 20), "a.pgw": world, "a.txt": "0 0.5 0.5 0.2 0.4"})
    cli("convert", tmp_path / "in", "--to", "coco", "--out", tmp_path / "out")
    assert (tmp_path / "out/images/a.pgw").read_text() == world


def test_converting_never_writes_among_other_files(tmp_path, cli):
    write_tree(tmp_path, FILES)
    status, _, message = cli("convert", tmp_path, "--to", "coco", "--out", tmp_path)
    assert status == 2 and "is not from `rotdet convert`" in message
    assert not list(tmp_path.rglob("*.json"))


def predict(tmp_path, kind, classes=("boat", "truck"), photos="photos"):
    """Writes one detection of each class, as `predict` would, and returns the folder."""
    image = write_tree(tmp_path / photos, {"#a.v2.png": (100, 80)}) / "#a.v2.png"
    steps = np.arange(len(classes))
    found = detections(BOX + steps[:, None, None], 0.9 - steps / 10, steps, classes)
    images, out = [Predicted("#a.v2", found, image, (100, 80))], tmp_path / "out"
    names = file_names(images, classes, kind, out)
    write_detections(images, classes, kind, Outputs(out, "predict", names))
    written = {path for path in out.rglob("[!.]*") if path.is_file()}
    assert written - {image} == {out / name for name in names}
    return out


@pytest.mark.parametrize("kind", ["json", "dota", "icdar", "yolo", *TOOLS])
@pytest.mark.parametrize("photos", ["photos", "out"])
def test_detections_read_back_as_labels(tmp_path, kind, photos):
    dataset = read_dataset(predict(tmp_path, kind, photos=photos))
    (sample,) = dataset.samples
    assert sample.name == "#a.v2"
    assert bool(sample.image) == (photos == "out" or kind in ("yolo", *TOOLS))
    np.testing.assert_allclose(
        sample.corners, [BOX, BOX + 1], atol=0.5 if kind == "icdar" else 1e-3
    )
    if kind != "icdar":
        assert [dataset.classes[label] for label in sample.labels] == ["boat", "truck"]
    if kind not in ("icdar", "yolo"):
        assert sample.objects.scores.tolist() == [0.9, 0.8]


def test_rotated_boxes_are_written_as_each_tools_own_rotated_box(tmp_path):
    def written(kind, name):
        return (predict(tmp_path / kind, kind) / name).read_text()

    box = ElementTree.fromstring(written("cvat", "annotations.xml")).find("image/box")
    edges = [float(box.get(name)) for name in ("xtl", "ytl", "xbr", "ybr", "rotation")]
    # BOX begins at its top right corner, so its first edge is a short side.
    np.testing.assert_allclose(edges, [40, 10, 60, 50, np.degrees(2.5) + 90], atol=1e-5)
    (task,) = json.loads(written("label-studio", "tasks.json"))
    region = task["predictions"][0]["result"][0]
    assert (region["type"], "annotations" in task) == ("rectanglelabels", False)
    place = [region["value"][name] for name in ("x", "y", "width", "height", "rotation")]
    np.testing.assert_allclose(place, [*BOX[0] / [1, 0.8], 20, 50, edges[4]], atol=1e-5)
    for kind, word in (("labelme", "oriented_rectangle"), ("x-anylabeling", "rotation")):
        shape = json.loads(written(kind, "images/#a.v2.json"))["shapes"][0]
        assert shape["shape_type"] == word
    assert shape["direction"] == pytest.approx(2.5 + np.pi / 2)


def test_a_box_over_the_border_is_within_what_label_studio_accepts(tmp_path):
    box = np.roll(rectangle(90, 70, 110, 90), 2, axis=0)
    images = [Predicted("a", detections(box, [0.9]), None, (100, 80))]
    write_detections(images, ["thing"], "label-studio", Outputs(tmp_path, "predict"))
    (task,) = json.loads((tmp_path / "tasks.json").read_text())
    place = task["predictions"][0]["result"][0]["value"]
    assert [place[key] for key in ("x", "y", "width", "height", "rotation")] == [
        90,
        87.5,
        20,
        25,
        0,
    ]


def test_an_edit_to_one_of_yolos_two_copies_is_not_lost(tmp_path):
    out = predict(tmp_path, "yolo")
    scored, plain = out / "labels/#a.v2.txt", out / "dataset/labels/#a.v2.txt"
    assert [len(file.read_text().split()) for file in (scored, plain)] == [20, 18]
    scored.write_text(scored.read_text().splitlines()[0])
    assert [len(sample.labels) for sample in read_dataset(out).samples] == [1]
    plain.write_text(plain.read_text().splitlines()[1])
    with pytest.raises(InputError, match="label one image differently"):
        read_dataset(out)


AWKWARD = ("storage tank", "a,b", "a-b", "c d", "c-d", "two\nlines", "x" * 300, "x" * 301, "50%25")


def test_awkward_class_names_stay_distinct_and_match_back(tmp_path):
    with zipfile.ZipFile(predict(tmp_path / "d", "dota", AWKWARD) / "submission.zip") as archive:
        names = archive.namelist()
    assert names[0] == "Task1_storage-tank.txt" and max(map(len, names)) <= 255
    stems = [name.removeprefix("Task1_").removesuffix(".txt") for name in names]
    lines = (predict(tmp_path / "y", "yolo", AWKWARD) / "classes.txt").read_text().splitlines()
    for written in (stems, lines):
        assert list(match_classes(written, AWKWARD).values()) == list(range(len(AWKWARD)))
    assert match_classes(["Storage_Tank", "a-b"], AWKWARD[:2]) == {"Storage_Tank": 0, "a-b": -1}


def test_dota_labels_have_ten_fields_whatever_the_class_is_called(tmp_path, cli):
    classes = (*AWKWARD[:3], *AWKWARD[5:])
    cli("convert", predict(tmp_path, "coco", classes), "--to", "dota", "--out", tmp_path / "dota")
    rows = (tmp_path / "dota/labelTxt/#a.v2.txt").read_text().splitlines()
    assert [len(row.split()) for row in rows] == [10] * len(classes)
    (sample,) = read_dataset(tmp_path / "dota").with_classes(classes).samples
    assert sample.labels.tolist() == list(range(len(classes)))
