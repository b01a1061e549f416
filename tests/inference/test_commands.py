"""`predict` and `evaluate`: what they read, write and keep."""

import csv
import json
import shutil
import types
import zipfile

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

import rotdet
from rotdet.data.records import Detections
from rotdet.data.synthetic import make_scene
from rotdet.errors import InputError
from rotdet.images.pixels import Levels
from rotdet.inference import prediction
from rotdet.inference.choices import Prediction, Scale
from rotdet.inference.detector import Detector
from rotdet.inference.scoring import score_model
from rotdet.labels.reading import read_dataset
from rotdet.labels.writing import Predicted, write_detections
from rotdet.outputs import Outputs
from rotdet.training import planning
from tests.support import area_ap_by_shapely, rectangle, sample, write_tree


class Scripted:
    """Stands in for a model: it gives each image the scores listed for its name, or raises."""

    classes, min_score = ("boat", "truck"), 0.4

    def __init__(self, script=None, trained=()):
        self.script = script or {}
        self.run = types.SimpleNamespace(
            trained_on=lambda dataset: {s for s in dataset.samples if s.name in trained},
            tuned_on=lambda dataset: set(),
        )

    def attempts(self, images, min_score, **_):
        for image in images:
            scores = self.script.get(getattr(image, "stem", None), [0.9])
            scores = np.array(
                [s for s in (scores() if callable(scores) else scores) if s >= min_score]
            )
            corners = np.tile(np.array(rectangle(1, 1, 9, 9), float), (len(scores), 1, 1))
            found = corners, scores, np.zeros(len(scores), int), self.classes
            yield Prediction(*found, scale=Scale(1, "training"), levels=Levels())

    stream = attempts


@pytest.fixture
def predict(tmp_path, cli, monkeypatch):
    """Runs `predict` with a given detector, in a folder whose `in` holds a, b and c.png."""
    monkeypatch.chdir(write_tree(tmp_path, {f"in/{name}.png": (64, 64) for name in "abc"}))

    def run(detector, *arguments):
        monkeypatch.setattr(Detector, "load", lambda _: detector)
        return cli("predict", "--model", "any", *arguments)

    return run


def written(folder):
    return [
        image["name"] for image in json.loads((folder / "detections.json").read_text())["images"]
    ]


def test_an_image_that_fails_late_is_named_and_the_rest_is_written(detector, predict, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8))
    noise.save("in/y.tif", save_all=True, append_images=[noise])
    noise.save("in/z.png")
    content = (tmp_path / "in/z.png").read_bytes()
    write_tree(tmp_path, {"in/z.png": content[:999] + bytes(30000) + content[30999:]})
    status, _, said = predict(detector, "in", "--out", "out")
    assert status == 2 and "y.tif: " in said and "z.png: " in said and "skipped: 2." in said
    assert written(tmp_path / "out") == ["a", "b", "c"]
    assert predict(detector, "in/z.png", "--out", "out")[0] == 2
    assert written(tmp_path / "out") == ["a", "b", "c"]


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (InputError, 2)])
def test_a_stopped_run_keeps_what_it_finished_and_runs_again(predict, tmp_path, failure, status):
    def fail():
        raise failure

    assert predict(Scripted({"c": fail}), "in", "--out", "out", "--draw")[0] == status
    assert written(tmp_path / "out") == ["a", "b"] and (tmp_path / "out/UNFINISHED").exists()
    assert predict(Scripted(), "in", "--out", "out", "--draw")[0] == 0
    assert written(tmp_path / "out") == ["a", "b", "c"]
    assert not (tmp_path / "out/UNFINISHED").exists()


def test_a_killed_run_keeps_what_it_last_saved_and_runs_again(predict, tmp_path, monkeypatch):
    def copy_as_a_kill_would_leave_it():
        shutil.copytree("out", "killed")
        return []

    monkeypatch.setattr(prediction, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(prediction, "_WORK_PER_SAVE", 0)
    predict(Scripted({"c": copy_as_a_kill_would_leave_it}), "in", "--out", "out", "--draw")
    assert written(tmp_path / "killed") == ["a", "b"]
    assert predict(Scripted(), "in", "--out", "killed", "--draw")[0] == 0


@pytest.mark.parametrize("out", ["in", "in/found"])
def test_its_own_pictures_and_copies_are_never_input(predict, tmp_path, out):
    for sources in (["in"], ["in"], ["in/*.??g"]):
        status, output, _ = predict(
            Scripted(), *sources, "--out", out, "--draw", "--format", "yolo"
        )
        assert status == 0 and "Found 3 objects scoring at least 0.4 in 3 images" in output
    assert "in 3 images" in predict(Scripted(), f"{out}/dataset", "--out", "elsewhere")[1]


def test_corrected_labels_are_not_replaced(predict, tmp_path):
    arguments = "in", "--out", "out", "--format", "yolo"
    predict(Scripted(), *arguments)
    write_tree(tmp_path, {"out/labels/b.txt": ""})
    status, _, said = predict(Scripted(), *arguments)
    assert status == 2 and "b.txt: has been edited" in said
    assert (tmp_path / "out/labels/b.txt").read_text() == ""


def test_two_models_results_are_not_mixed(predict, tmp_path):
    other = Scripted()
    other.classes = ("truck",)
    for kind in ("yolo", "dota"):
        predict(Scripted(), "in", "--out", kind, "--format", kind)
    status, _, said = predict(other, "in/a.png", "--out", "yolo", "--format", "yolo")
    assert status == 2 and "holds labels with other classes" in said
    assert predict(other, "in", "--out", "yolo", "--format", "yolo")[0] == 0
    predict(other, "in", "--out", "dota", "--format", "dota")
    assert [path.name for path in (tmp_path / "dota").glob("Task1*")] == ["Task1_truck.txt"]


def test_images_are_ordered_by_doubt_and_classes_are_counted(predict, tmp_path):
    script = {"a": [0.9, 0.9, 0.9, 0.1], "b": [0.55], "c": [0.4, 0.3]}
    _, output, _ = predict(Scripted(script), "in", "--out", "out", "--unsure-first")
    rows = list(csv.reader((tmp_path / "out/unsure.csv").read_text().splitlines()))
    assert [row[:2] for row in rows[1:]] == [["c", "1.5"], ["b", "0.5"], ["a", "0.0"]]
    assert written(tmp_path / "out") == ["c", "b", "a"]
    printed = " ".join(output.split())
    assert "boat 5 truck 0" in printed and "doubt c 1.5 b 0.5 a 0.0" in printed


def labelled(tmp_path, layout):
    """A data set from a layout such as "train/a train/b val/c"."""
    for place in layout.split():
        write_tree(tmp_path, {f"{place}.png": (16, 16), f"{place}.txt": "1 1 9 1 9 9 1 9 boat"})
    return read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("layout", "trained", "asked", "split", "names"),
    [
        ("a b c", "ab", None, "held-out", "c"),
        ("a b c", "", None, "all", "abc"),
        ("train/a train/b val/c val/d val/e", "acd", None, "held-out", "be"),
        ("train/a train/b val/c test/d", "a", None, "test", "d"),
        ("train/a test/b test/c test/d", "ab", None, "test", "cd"),
        ("train/a train/b test/c", "a", "held-out", "held-out", "b"),
    ],
)
def test_only_unseen_images_are_scored_by_default(tmp_path, layout, trained, asked, split, names):
    report = score_model(Scripted(trained=set(trained)), labelled(tmp_path, layout), asked)
    assert (report.split, report.trained_on) == (split, 0)
    assert [s.name for s in report.samples] == list(names)


def test_training_images_are_scored_only_on_request_and_counted(tmp_path, cli, monkeypatch):
    labelled(tmp_path, "a b")
    monkeypatch.setattr(Detector, "load", lambda _: Scripted(trained={"a", "b"}))
    status, _, said = cli("evaluate", "--data", tmp_path, "--model", "any")
    assert status == 2 and "with --split all" in said
    status, output, _ = cli("evaluate", "--data", tmp_path, "--model", "any", "--split", "all")
    assert status == 0 and "The model trained on 2 of them" in output


def test_on_a_folder_without_splits_a_run_is_scored_on_what_it_held_out(scenes):
    folder = (scenes / "train").rename(scenes.parent / "mine")
    dataset, detector = read_dataset(folder), Scripted()
    detector.run = rotdet.build_detector(rotdet.load_config("default", [f"data.path={folder}"])).run
    detector.classes = dataset.classes
    report = score_model(detector, dataset)
    learned = {s.name for s in planning.split_data(detector.run, dataset).train}
    assert len(learned) == 9 and list(dataset.splits) == ["all"]
    assert {s.name for s in report.samples} == {s.name for s in dataset.samples} - learned


@pytest.fixture
def loaded(detector, monkeypatch):
    """Spares each command from loading and tracing the shared model again."""
    monkeypatch.setattr(Detector, "load", lambda _: detector)


def evaluate(cli, trained, *arguments):
    status, output, message = cli("evaluate", "--data", trained / "scenes", "--json", *arguments)
    assert status == 0, message
    return json.loads(output)


def test_shapely_scores_the_written_files_as_evaluate_does(loaded, trained, tmp_path, cli):
    cli(
        "predict",
        "--model",
        trained,
        trained / "scenes/test",
        "--out",
        tmp_path,
        "--format",
        "dota",
        "--min-score",
        0.001,
    )
    report, dataset = (
        evaluate(cli, trained, "--model", trained, "--protocol", "area"),
        rotdet.read_dataset(trained / "scenes"),
    )
    for label, name in enumerate(dataset.classes):
        lines = map(str.split, (tmp_path / f"Task1_{name}.txt").read_text().splitlines())
        rows = [
            (image, float(confidence), list(map(float, xy))) for image, confidence, *xy in lines
        ]
        samples = [sample(s.corners[s.labels == label], name=s.name) for s in dataset.split("test")]
        for percent in (50, 75):
            assert report["classes"][name][str(percent)] == pytest.approx(
                area_ap_by_shapely(samples, rows, percent / 100)
            )
    assert zipfile.ZipFile(tmp_path / "submission.zip").namelist() == [
        f"Task1_{n}.txt" for n in dataset.classes
    ]


@pytest.mark.parametrize("kind", ["json", "dota", "yolo"])
def test_every_result_format_reads_back(loaded, trained, tmp_path, cli, kind):
    for _ in range(2):  # Its own output may be replaced.
        arguments = "--out", tmp_path, "--format", kind, "--min-score", 0.001
        assert (
            cli("predict", "--model", trained, trained / "scenes/test/images", *arguments)[0] == 0
        )
    expected = evaluate(cli, trained, "--model", trained)["scores"]
    assert evaluate(cli, trained, "--detections", tmp_path)["scores"] == pytest.approx(expected)


def test_hmean_uses_the_cut_off_saved_with_the_model(loaded, detector, trained, cli):
    report = evaluate(cli, trained, "--model", trained, "--protocol", "icdar")
    found = detector.stream(sorted((trained / "scenes/test/images").iterdir()))
    assert report["detections"] == sum(map(len, found)) and 0.05 < detector.min_score < 0.95
    arguments = "--model", trained, "--protocol", "icdar", "--split", "val"
    assert "cut-off is 0.3 (fixed" in cli("evaluate", "--data", trained / "scenes", *arguments)[2]


def test_names_stay_text_and_icdar_outlines_are_clockwise_integers(tmp_path):
    corners = np.array([rectangle(0.2, 0.4, 9.6, 5)[::-1], rectangle(1, 1, 1.2, 9)])
    classes = ("../a/b",)
    images = [Predicted("img_1", Detections(corners, np.ones(2), np.zeros(2, int), classes))]
    for kind in ("icdar", "dota"):
        write_detections(images, classes, kind, Outputs(tmp_path, "predict"))
    assert (tmp_path / "res_img_1.txt").read_text() == "0,5,0,0,10,0,10,5\n"
    assert (tmp_path / "Task1_..%2Fa%2Fb.txt").exists()


def test_a_geotiff_gives_longitude_and_latitude(loaded, detector, trained, tmp_path, cli):
    image, _, _ = make_scene(np.random.default_rng(7))
    placement = rasterio.Affine(2, 0, 1e6, 0, -2, 5e6)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 128, 128, 3, "EPSG:3857", placement, "uint8"
    ) as tiff:
        tiff.write(np.moveaxis(image, -1, 0))
    cli("predict", "--model", trained, tmp_path / "a.tif", "--out", tmp_path, "--format", "geojson")
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    centres = detector(image).boxes[:, :2] * [2, -2] + [1e6, 5e6]
    assert len(features) == len(centres) > 0
    for feature, (x, y) in zip(features, centres / 6378137, strict=True):
        shape = shapely.geometry.shape(feature["geometry"])
        assert shape.exterior.is_ccw
        np.testing.assert_allclose(
            shape.centroid.coords[0], np.degrees([x, np.arctan(np.sinh(y))]), atol=1e-7
        )
    status, _, message = cli(
        "predict",
        "--model",
        trained,
        trained / "scenes/val",
        "--out",
        tmp_path,
        "--format",
        "geojson",
    )
    assert status == 2 and "not a georeferenced TIFF" in message


def test_a_picture_never_takes_the_place_of_its_image(predict, tmp_path):
    write_tree(tmp_path, {"in/good.jpg": (90, 60)})
    status, _, message = predict(Scripted(), "in", "--out", "in", "--draw")
    assert status == 2 and "good.jpg: is not from `rotdet predict`" in message


def test_labels_of_a_class_the_model_lacks_are_refused(loaded, trained, tmp_path, cli):
    write_tree(tmp_path, {"a.png": (64, 64), "a.txt": "0 0 9 0 9 9 0 9 crane"})
    status, _, message = cli("evaluate", "--data", tmp_path, "--model", trained)
    assert status == 2 and "a.txt: the class 'crane' is not one of boat, court, truck" in message
