"""Rotated targets from labels that give only the box around an object."""

import dataclasses

import jax
import numpy as np
import pytest
import shapely
from shapely import affinity

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.own_loss import make_regression
from rotdet.detectors.upright_labels import with_rotated_targets
from rotdet.geometry.inscribed import around, inscribed, most_like
from rotdet.images.tiling import cut_objects
from rotdet.pipeline.augment import Augmentation, random_crop
from rotdet.pipeline.padding import stack_examples
from tests.support import polygon, random_boxes, rectangle, shapely_iou

pytestmark = pytest.mark.usefixtures("unoptimised")


def envelope(box, angle):
    """The polygon around a box whose sides lie at `angle`."""
    level = affinity.rotate(polygon(box), -angle, (0, 0), use_radians=True)
    return affinity.rotate(shapely.envelope(level), angle, (0, 0), use_radians=True)


def test_a_box_is_among_those_that_touch_all_sides_of_the_box_around_it():
    rng = np.random.default_rng(0)
    boxes, angles = random_boxes(rng, 60), rng.uniform(-4, 4, 60)
    outer = around(boxes, angles)
    for box, angle, label, choices in zip(boxes, angles, outer, inscribed(outer), strict=True):
        for inner in (box, *choices[::9]):
            assert envelope(inner, angle).hausdorff_distance(polygon(label)) < 1e-6
    overlaps = shapely_iou(most_like(inscribed(outer), boxes), boxes)
    assert overlaps.min() > 0.8 and overlaps.mean() > 0.95


@pytest.mark.parametrize("true", [(80, 12, 0.7), (40, 20, -0.2)])
def test_following_the_targets_of_labels_at_all_angles_leads_from_a_square_to_the_object(true):
    true = np.array([0, 0, *true])
    choices = inscribed(around(true, np.linspace(0, np.pi / 2, 30, endpoint=False)))
    guess = np.array([0, 0, 50, 50, 0.0])
    for _ in range(30):
        _, spreads = geometry.to_gaussian(most_like(choices, np.tile(guess, (30, 1))))
        (across, along), axes = np.linalg.eigh(spreads.mean(axis=0))
        guess = np.array([0, 0, 2 * along**0.5, 2 * across**0.5, np.arctan2(*axes[::-1, 1])])
    assert shapely_iou([guess], [true]) > 0.9


def test_only_upright_labels_are_replaced_and_each_by_its_own_objects_box():
    # Two ships side by side, one that leaves the crop, a rotated label and an ignored one.
    true = np.array([[40, 40, 60, 10, 0.6], [33, 51, 60, 10, 0.6], [115, 100, 70, 12, -0.4]])
    true = np.r_[true, [[30, 100, 30, 10, 1.0], [90, 20, 30, 10, 1.0]]]
    labels = around(true, 0.2)
    labels[3] = true[3]
    flags = {"upright": np.arange(5) != 3, "ignore": np.arange(5) == 4}
    example = Objects(geometry.to_corners(labels), **flags).arrays()
    batch = stack_examples([example | {"image": np.zeros((160, 128, 3), np.uint8)}], 32)
    shown = cut_objects(Objects(geometry.to_corners(true)), (128, 160))
    shown = geometry.from_points(shown.corners)
    assert shown[2, 2] < 55
    # Each object is predicted too thick and off centre. So is its mirror image, but less surely.
    rough = shown * [1, 1, 1, 1.1, 1] + [1, 1, 0, 0, 0.02]
    mirrored = rough * [1, 1, 1, 1, -1] + [0, 0, 0, 0, 0.4]
    boxes, logits = np.r_[mirrored, rough][None], np.repeat([-3.0, 1.0], 5)[None, :, None]
    as_given = dataclasses.replace(make_regression("kld"), decode=lambda boxes, _: boxes)

    def targets(batch, logits, boxes):
        return with_rotated_targets(batch, [HeadOutput(logits, boxes, boxes, as_given, None)])

    made = jax.device_get(jax.jit(targets)(batch, logits, boxes))
    assert shapely_iou(made["boxes"][0, :3], shown[:3]).min() > 0.85
    assert np.array_equal(made["boxes"][0, 3:], batch["boxes"][0, 3:])
    assert shapely_iou(geometry.from_points(made["corners"][0, :3]), shown[:3]).min() > 0.85


def test_to_learn_angles_upright_labels_are_turned_freely_and_never_shortened():
    label = Objects(np.array([rectangle(10, 40, 90, 60)], float), upright=True)
    example = label.arrays() | {"image": np.zeros((100, 100, 3), np.uint8)}
    turning, rng = Augmentation(rotate_probability=1, learn_angles=True), np.random.default_rng(0)
    corners = np.concatenate([random_crop(example, rng, 64, turning)["corners"] for _ in range(40)])
    boxes = geometry.from_points(corners)
    assert boxes[:, 2:4] == pytest.approx(np.tile([80, 20], (len(boxes), 1)))
    assert np.histogram(boxes[:, 4] % (np.pi / 2), 3, (0, np.pi / 2))[0].min() > 5
