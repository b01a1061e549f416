import json

import cv2
import numpy as np
import pytest
from PIL import Image

import rotdet
from rotdet import geometry
from rotdet.data.synthetic import make_scene
from rotdet.evaluation.protocols import score
from rotdet.images.tiling import Sizing
from rotdet.inference import views
from rotdet.inference.views import plan_views
from tests.support import sample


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


def test_a_workdir_of_a_later_format_is_refused(trained, tmp_path):
    record = json.loads((trained / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(rotdet.InputError, match="Upgrade rotdet"):
        rotdet.Detector.load(tmp_path)
