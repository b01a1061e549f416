import pickle

import numpy as np
import pytest
from PIL import Image

from rotdet import InputError, geometry
from tests.inference.painted import cell_detector, painted


@pytest.fixture(scope="module")
def scene(trained):
    return trained / "scenes/test/images/test0000.png"


def test_a_folder_stands_for_the_images_below_it(tmp_path):
    (tmp_path / "deeper").mkdir()
    (tmp_path / "notes.txt").write_text("no image")
    finder, counts = cell_detector(), {tmp_path / "a.png": 2, tmp_path / "deeper/b.PNG": 5}
    with pytest.raises(InputError, match="holds no images"):
        finder(tmp_path)
    for path, count in counts.items():
        Image.fromarray(painted(count)).save(path)
    for results in (finder(str(tmp_path)), finder.stream(str(tmp_path)), finder([tmp_path])):
        assert {found.path: len(found) for found in results} == counts
    assert finder(painted(1)).path is None


@pytest.mark.parametrize("flip", [False, True])
def test_the_nms_threshold_is_the_most_that_boxes_of_a_class_overlap(detector, scene, flip):
    for threshold in (0.05, 0.9):
        found = detector(scene, nms_iou=threshold, min_score=0.01, flip=flip)
        overlaps = np.triu(geometry.pairwise_iou(found.boxes, found.boxes), 1)
        most = overlaps[found.labels[:, None] == found.labels].max()
        assert threshold - 0.2 < most <= threshold + 1e-4
    with pytest.raises(InputError, match="from 0 to 1; got 50"):
        detector(scene, nms_iou=50)


def test_classes_are_chosen_by_name_or_number(detector, scene):
    everything = detector(scene)
    label, name = everything.labels[0], everything.names[0]
    expected = everything.corners[everything.labels == label]
    assert len(expected) < len(everything)
    for chosen in ([name], [label], name):
        np.testing.assert_array_equal(detector(scene, classes=chosen).corners, expected)
    with pytest.raises(InputError, match="Unknown class 'zebra'"):
        detector(scene, classes=["zebra"])


def test_a_detector_that_has_run_can_be_pickled(detector, scene):
    expected = detector(scene)
    copy = pickle.loads(pickle.dumps(detector))
    np.testing.assert_array_equal(copy(scene).corners, expected.corners)
