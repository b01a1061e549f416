import dataclasses

import numpy as np
import pytest
import shapely

from rotdet import geometry
from rotdet.evaluation.diagnostics import diagnose
from rotdet.evaluation.protocols import PROTOCOLS, score
from tests.support import area_ap_by_shapely, detections, polygon_iou, rectangle, sample

CLASSES = "car", "bus", "van"


def diagnosed(truth, found, protocol="area", cut_off=0.0):
    report = score([truth], [found], found.classes, protocol)
    return diagnose(dataclasses.replace(report, cut_off=cut_off))


@pytest.fixture(scope="module")
def scene():
    """Objects of all sizes, far apart. Each has up to two detections, at times of another class."""
    rng = np.random.default_rng(1)
    short = rng.choice([8, 35, 100], 60) * rng.uniform(0.9, 1.1, 60)
    boxes = np.c_[600 * np.arange(60), np.zeros(60), 2 * short, short, rng.uniform(-4, 4, 60)]
    labels, owners = rng.integers(3, size=60), np.repeat(np.arange(60), rng.integers(3, size=60))
    noise = rng.normal(size=(len(owners), 5))
    guesses = boxes[owners] + noise * [0.2, 0.2, 0, 0, 0] * short[owners, None]
    turns = np.abs(0.15 * noise[:, 4])
    guesses[:, 4] += 0.15 * noise[:, 4]
    named = np.where(
        rng.random(len(owners)) < 0.7, labels[owners], rng.integers(3, size=len(owners))
    )
    found = detections(geometry.to_corners(guesses), rng.random(len(owners)), named, CLASSES)
    return sample(geometry.to_corners(boxes), labels), found, owners, turns


def test_counts_confusions_and_angles_match_a_count_object_by_object(scene):
    truth, found, owners, turns = scene
    matrix, angles = np.zeros((4, 4), int), []
    polygons, shapes = shapely.polygons(truth.corners), shapely.polygons(found.corners)
    for index, (polygon, label) in enumerate(zip(polygons, truth.labels, strict=True)):
        own = [row for row in np.flatnonzero(owners == index) if found.scores[row] >= 0.25]
        close = [row for row in own if polygon_iou(shapes[row], polygon) > 0.5]
        close.sort(key=lambda row: (found.labels[row] != label, -found.scores[row]))
        matrix[label, found.labels[close[0]] if close else 3] += 1
        for row in set(own) - set(close[:1]):
            matrix[3, found.labels[row]] += 1
        angles += [np.degrees(turns[row]) for row in close[:1] if found.labels[row] == label]
    result = diagnosed(truth, found, cut_off=0.25)
    assert matrix[:3, :3].sum() > matrix.trace() > 10
    np.testing.assert_array_equal(result.confusion, matrix)
    for label, name in enumerate(CLASSES):
        counts = result.by_class[name].counts
        assert counts == (matrix[label, label], matrix[label].sum(), matrix[:, label].sum())
    assert result.overall.counts.precision == pytest.approx(len(angles) / matrix[:, :3].sum())
    assert result.overall.counts.recall == pytest.approx(len(angles) / 60)
    assert result.overall.angle_error[:2] == pytest.approx((np.mean(angles), np.median(angles)))


@pytest.mark.parametrize(
    ("size", "low", "high"), [("small", 0, 32), ("medium", 32, 96), ("large", 96, 999)]
)
def test_a_size_scores_as_its_objects_would_alone(scene, size, low, high):
    truth, found, owners, _ = scene
    sides = np.sqrt(shapely.area(shapely.polygons(truth.corners)))
    own, figures = (low <= sides) & (sides < high), []
    for label in range(3):
        alone = sample(truth.corners[own & (truth.labels == label)])
        rows = [
            ("a", f.scores[0], f.corners[0]) for f in found[own[owners] & (found.labels == label)]
        ]
        figures.append([area_ap_by_shapely([alone], rows, iou) for iou in (0.5, 0.65)])
    group = diagnosed(truth, found).by_size[size]
    assert [group.scores["50"], group.scores["65"]] == pytest.approx(np.mean(figures, axis=0))
    assert group.counts[1:] == (own.sum(), own[owners].sum())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_match_has_its_labels_size_and_ignored_objects_have_none(protocol):
    targets = [rectangle(0, 0, 32, 28), rectangle(200, 0, 300, 100), rectangle(400, 0, 500, 100)]
    found = detections([rectangle(0, 0, 38, 32), rectangle(0, 500, 50, 550)], [0.8, 0.9])
    sizes = diagnosed(sample(targets, ignore=[0, 0, 1]), found, protocol).by_size
    assert [group.counts for group in sizes.values()] == [(1, 1, 1), (0, 0, 1), (0, 1, 0)]
    assert [group.scores.get("50") for group in sizes.values()] == [1, None, 0]


def test_a_detection_on_an_ignored_object_is_counted_nowhere():
    places = [rectangle(0, 0, 9, 9), rectangle(20, 0, 29, 9)]
    result = diagnosed(sample(places, ignore=[0, 1]), detections(places, [0.9, 0.8]))
    assert result.overall.counts == (1, 1, 1) and result.confusion.tolist() == [[1, 0], [0, 0]]


def near_squares(degrees, w=41, h=40):
    return geometry.to_corners([[100 * i, 0, w, h, np.radians(d)] for i, d in enumerate(degrees)])


def test_upright_boxes_on_turned_squares_score_100_and_show_in_the_angle_error():
    truth = sample(near_squares([10, -30, 50, 170]))
    upright = diagnosed(truth, detections(near_squares([0] * 4), [0.9] * 4)).overall
    assert upright.scores["50"] == 1
    assert upright.angle_error == pytest.approx((22.5, 20, 22.5))
    # Which side of a near-square is the longer makes no difference.
    turned = detections(near_squares([12, -32, 52, 168], 40, 41), [0.9] * 4)
    assert diagnosed(truth, turned).overall.angle_error == pytest.approx((2, 2, 22.5))


def test_labels_without_an_angle_have_no_angle_error():
    truth, found = sample(near_squares([0, 0])), detections(near_squares([30, 4]), [0.9, 0.8])
    for upright, expected in (([True, False], pytest.approx((4, 4, 0))), ([True, True], None)):
        some = dataclasses.replace(truth, objects=truth.objects.replace(upright=np.array(upright)))
        assert diagnosed(some, found).overall.angle_error == expected
