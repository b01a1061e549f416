import json
import math

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from rotdet import InputError, geometry
from tests.support import polygon, polygon_iou, random_boxes, shapely_iou

BOXES = random_boxes(np.random.default_rng(0), 200)


def test_corners_run_clockwise_from_the_top_left_with_y_down():
    corners = geometry.to_corners([10, 20, 8, 4, math.pi / 2])
    np.testing.assert_allclose(corners, [[12, 16], [12, 24], [8, 24], [8, 16]], atol=1e-12)
    assert geometry.signed_area(corners) == pytest.approx(32)


@given(
    theta=st.floats(-50, 50, width=32) | st.sampled_from([math.pi / 2, -math.pi / 2, -1.5707965])
)
def test_le90_is_the_same_rectangle_inside_its_range(theta):
    box = jnp.array([3.0, 4.0, 10.0, 30.0, theta])
    _, _, w, h, angle = result = jax.jit(geometry.to_le90)(box)
    assert w >= h
    assert -np.float32(math.pi / 2) <= angle < np.float32(math.pi / 2)
    assert shapely_iou([box], [result]) > 1 - 1e-4


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("le135", -math.pi / 4, 3 * math.pi / 4),
        ("le180", -math.pi, 0),
        ("oc", -math.pi / 2, 0),
        ("mmrotate_oc", 0, math.pi / 2),
        ("mmrotate", -math.pi / 2, math.pi / 2),
        ("ultralytics", -math.pi / 4, 3 * math.pi / 4),
    ],
)
def test_radian_conventions_keep_the_rectangle(name, low, high):
    converted = geometry.to_convention(BOXES, name)
    assert (low <= converted[:, 4]).all() and (converted[:, 4] <= high).all()
    np.testing.assert_allclose(shapely_iou(BOXES, converted), 1)


@pytest.mark.parametrize("name", geometry.CONVENTIONS)
def test_conventions_round_trip_under_jit(name):
    trip = jax.jit(lambda b: geometry.from_convention(geometry.to_convention(b, name), name))
    np.testing.assert_allclose(shapely_iou(BOXES, np.array(trip(BOXES))), 1, atol=1e-4)


def test_the_two_oc_ranges_are_closed_at_opposite_ends():
    upright = [0, 0, 4, 2, 0]
    np.testing.assert_allclose(geometry.to_convention(upright, "oc"), [0, 0, 2, 4, -math.pi / 2])
    np.testing.assert_allclose(geometry.to_convention(upright, "opencv"), [0, 0, 2, 4, -90])
    np.testing.assert_allclose(geometry.to_convention(upright, "opencv_4.5.1"), [0, 0, 2, 4, 90])


def test_opencv_boxes_are_those_that_opencv_fits():
    version = tuple(map(int, cv2.__version__.split(".")[:2]))
    name = "opencv" if version >= (4, 13) else "opencv_4.5.1"
    for box in [*BOXES, [8, 8, 4, 2, 0], [8, 8, 2, 4, 0]]:
        centre, sides, angle = cv2.minAreaRect(np.float32(polygon(box).exterior.coords))
        ours = geometry.to_convention(box, name)
        np.testing.assert_allclose(ours, [*centre, *sides, angle], atol=1e-3)


def test_opencv_boxes_agree_with_opencv():
    for box, (cx, cy, w, h, angle) in zip(
        BOXES, geometry.to_convention(BOXES, "opencv"), strict=True
    ):
        theirs = shapely.Polygon(cv2.boxPoints(((cx, cy), (w, h), angle)))
        assert polygon_iou(theirs, polygon(box)) > 1 - 1e-4


@pytest.mark.parametrize("name", ["detectron2", "torchvision"])
def test_counter_clockwise_libraries_negate_degrees(name):
    np.testing.assert_allclose(
        geometry.to_convention([1, 2, 4, 2, math.pi / 6], name), [1, 2, 4, 2, -30]
    )


def test_an_unknown_convention_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'opencv'"):
        geometry.to_convention(BOXES, "opncv")


def test_gaussian_is_the_rotated_diagonal():
    mean, covariance = jax.jit(jax.vmap(geometry.to_gaussian))(BOXES)
    for (_, _, w, h, t), found in zip(BOXES, covariance, strict=True):
        turn = np.array([[math.cos(t), -math.sin(t)], [math.sin(t), math.cos(t)]])
        np.testing.assert_allclose(found, turn @ np.diag([w * w, h * h]) @ turn.T / 4, atol=1e-3)
    np.testing.assert_allclose(mean, BOXES[:, :2], rtol=1e-6)


@pytest.mark.parametrize("count", [3, 4, 7, 40])
def test_smallest_box_matches_shapely(count):
    points = np.random.default_rng(count).normal(0, [30, 10], (60, count, 2)).round()
    for cloud, box in zip(points, geometry.from_points(points), strict=True):
        hull = shapely.MultiPoint(cloud)
        assert box[2] * box[3] == pytest.approx(shapely.oriented_envelope(hull).area, abs=1e-6)
        assert polygon(box + np.array([0, 0, 1e-6, 1e-6, 0])).covers(hull)


def test_reference_polygons(shared):
    for case in json.loads((shared / "cases/polygons.json").read_text()):
        for box, slack in [
            (geometry.from_points(case["points"]), 1e-6),
            (jax.jit(geometry.from_points)(jnp.array(case["points"])), 0.05),
        ]:
            assert box[2] * box[3] == pytest.approx(case["min_area"], rel=1e-5, abs=slack), case


@given(order=st.permutations(range(4)))
def test_any_corner_order_gives_the_same_box(order):
    shuffled = geometry.to_corners(BOXES)[:, order]
    np.testing.assert_allclose(geometry.from_points(shuffled), geometry.to_le90(BOXES), atol=1e-9)
    area = geometry.signed_area(geometry.order_corners(shuffled))
    np.testing.assert_allclose(area, BOXES[:, 2] * BOXES[:, 3])


def test_a_concave_outline_keeps_its_order():
    dart = np.array([[0.0, 0], [60, 20], [0, 40], [15, 20]])
    np.testing.assert_array_equal(geometry.order_corners(dart), dart)


def test_fitting_is_differentiable_even_on_one_repeated_point():
    area = jax.jit(jax.grad(lambda points: geometry.from_points(points)[2:4].prod()))
    assert np.isfinite(area(jnp.ones((4, 2)))).all()
    corners = geometry.to_corners(jnp.array([0.0, 0, 4, 2, 0.3]))
    # Scaling the corners by s scales the area by s squared.
    assert jnp.vdot(area(corners), corners) == pytest.approx(16, rel=1e-4)
