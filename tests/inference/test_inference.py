import json
import shutil
import zipfile

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

import rotdet
from rotdet import geometry
from rotdet.data.records import Detections
from rotdet.data.synthetic import make_scene
from rotdet.evaluation.protocols import score
from rotdet.images.tiling import Sizing
from rotdet.inference import views
from rotdet.inference.views import plan_views
from rotdet.labels.writing import Predicted, write_detections
from rotdet.outputs import Outputs
from tests.support import area_ap_by_shapely, rectangle, sample, write_tree


def ap50(detector, image, boxes, labels, **options):
    numbers = np.array([detector.classes.index(name) for name in ("boat", "truck", "court")])
    truth = sample(geometry.to_corners(boxes), numbers[labels])
    return score([truth], [detector(image, min_score=0.05, **options)], detector.classes).scores[
        "50"
    ]


def test_a_path_and_an_array_give_the_same_detections(detector, trained):
    path = trained / "scenes/test/images/test0000.png"
    found, again = detector(path), detector(cv2.imread(path)[..., ::-1])
    assert len(found) and (np.diff(found.scores) <= 0).all()
    np.testing.assert_array_equal(found.corners, again.corners)
    picture = Image.open(path)
    for same in (picture, np.asarray(picture) / 255, np.asarray(picture, int)):
        np.testing.assert_array_equal(found.corners, detector(same).corners)
    np.testing.assert_allclose(
        geometry.quad_iou(geometry.to_corners(found.boxes), found.corners), 1
    )


def test_a_batch_gives_each_images_detections(detector):
    images = np.stack([make_scene(np.random.default_rng(seed))[0] for seed in range(3)])
    for batch in (images, list(images)):
        for found, image in zip(detector(batch), images, strict=True):
            np.testing.assert_array_equal(found.corners, detector(image).corners)


def test_tiles_grow_to_hold_the_large_objects_of_training():
    sizing = Sizing(512, 1.0, (), object_size=900)
    windows = np.array([view.tile.window for view in plan_views(sizing, (6000, 500), [1], False)])
    assert len(windows) > 1 and (windows[:-1, 2] - windows[1:, 0] >= 900).all()


def test_results_are_in_the_original_pixels_with_any_views(detector):
    image, boxes, labels = make_scene(np.random.default_rng(5))
    larger = cv2.resize(image, None, fx=1.5, fy=1.5), boxes * [1.5, 1.5, 1.5, 1.5, 1], labels
    assert ap50(detector, *larger) > 0.8
    assert ap50(detector, *larger, scales=(0.9, 1), flip=True) > 0.8


def test_a_large_scene_is_tiled_not_shrunk(detector):
    assert ap50(detector, *make_scene(np.random.default_rng(6), 1300)) > 0.8


def test_seams_leave_no_duplicates_and_no_halves():
    """A perfect detector that reports whatever part of each object its tile shows."""
    sizing, size = Sizing(512, 0.5, (), 60), (5000, 4300)
    lefts, tops = np.meshgrid(np.arange(3, 4880, 131), np.arange(5, 4250, 47))
    truth = np.stack([lefts, tops, lefts + 110, tops + 30], axis=-1).reshape(-1, 4)
    sightings = []
    for view in views.plan_views(sizing, size, (1.0,), flip=True):
        window = np.array(view.tile.window)
        shown = (
            np.clip(truth, window[[0, 1, 0, 1]], window[[2, 3, 2, 3]]) - window[[0, 1, 0, 1]]
        ) * np.tile(view.tile.scale, 2)
        shown = shown[(shown[:, 2:] > shown[:, :2]).all(axis=1)]
        boxes = np.c_[
            (shown[:, :2] + shown[:, 2:]) / 2, shown[:, 2:] - shown[:, :2], np.zeros(len(shown))
        ]
        if view.mirrored:
            boxes[:, 0] = view.tile.size[0] - boxes[:, 0]
        # Fragments are the most confident, which is the worst case.
        sightings.append(
            views.to_image(view, boxes, 1 - boxes[:, 2] / 500, np.zeros(len(boxes), int))
        )
    assert len(sightings) == 2 * 9
    found = geometry.bounds(views.merge(sightings, 0.1, quads=False).corners).round(6)
    assert sorted(found.tolist()) == sorted(truth.tolist())


def evaluate(cli, trained, *arguments):
    status, output, message = cli("evaluate", "--data", trained / "scenes", "--json", *arguments)
    assert status == 0, message
    return json.loads(output)


def test_shapely_scores_the_written_files_as_evaluate_does(trained, tmp_path, cli):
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
def test_every_result_format_reads_back(trained, tmp_path, cli, kind):
    for _ in range(2):  # Its own output may be replaced.
        arguments = "--out", tmp_path, "--format", kind, "--min-score", 0.001
        assert (
            cli("predict", "--model", trained, trained / "scenes/test/images", *arguments)[0] == 0
        )
    expected = evaluate(cli, trained, "--model", trained)["scores"]
    assert evaluate(cli, trained, "--detections", tmp_path)["scores"] == pytest.approx(expected)


def test_hmean_uses_the_cut_off_saved_with_the_model(detector, trained, cli):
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


def test_a_geotiff_gives_longitude_and_latitude(detector, trained, tmp_path, cli):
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


def test_a_broken_image_is_named_and_the_others_are_predicted(trained, tmp_path, cli):
    write_tree(tmp_path, {"in/good.jpg": (90, 60), "in/bad.jpg": b"no"})
    status, _, message = cli(
        "predict", "--model", trained, tmp_path / "in", "--out", tmp_path / "out", "--draw"
    )
    assert status == 2 and "bad.jpg: cannot read this image" in message
    assert [
        image["name"]
        for image in json.loads((tmp_path / "out/detections.json").read_text())["images"]
    ] == ["good"]
    status, _, message = cli(
        "predict", "--model", trained, tmp_path / "in/good.jpg", "--out", tmp_path / "in", "--draw"
    )
    assert status == 2 and "good.jpg: would be overwritten" in message


def test_labels_of_a_class_the_model_lacks_are_refused(trained, tmp_path, cli):
    write_tree(tmp_path, {"a.png": (64, 64), "a.txt": "0 0 9 0 9 9 0 9 crane"})
    status, _, message = cli("evaluate", "--data", tmp_path, "--model", trained)
    assert status == 2 and "a.txt: the class 'crane' is not one of boat, court, truck" in message


def test_a_workdir_of_a_later_format_is_refused(trained, tmp_path):
    shutil.copy(trained / "model.safetensors", tmp_path)
    record = json.loads((trained / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(rotdet.InputError, match="Upgrade rotdet"):
        rotdet.Detector.load(tmp_path)
