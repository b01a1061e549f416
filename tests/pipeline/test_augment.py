"""What augmentation does, read from the pixels and labels that come out."""

from collections import Counter

import numpy as np
import pytest

from rotdet.data.objects import Objects
from rotdet.pipeline.augment import Augmentation, random_crop
from tests.support import rectangle

IMAGE = np.random.default_rng(0).integers(1, 256, (32, 32, 3), np.uint8)
# The eight ways to lay a square picture down, by NumPy's own functions.
POSES = {
    "same": IMAGE,
    "left": np.rot90(IMAGE),
    "half": np.rot90(IMAGE, 2),
    "right": np.rot90(IMAGE, 3),
    "mirror": np.fliplr(IMAGE),
    "upside down": np.flipud(IMAGE),
    "diagonal": IMAGE.swapaxes(0, 1),
    "other diagonal": np.rot90(IMAGE, 2).swapaxes(0, 1),
}
QUARTERS = {"same", "left", "half", "right"}


def crops(count=200, upright=(False, False), **settings):
    corners = np.array([rectangle(12, 14, 22, 17), rectangle(9, 9, 12, 11)], float)
    example = {"image": IMAGE, **Objects(corners, upright=np.array(upright)).arrays()}
    rng = np.random.default_rng(0)
    return [random_crop(example, rng, 32, Augmentation(**settings)) for _ in range(count)]


def poses(crops):
    return Counter(
        next((name for name, pose in POSES.items() if np.array_equal(crop["image"], pose)), "other")
        for crop in crops
    )


def turns(crops):
    """Of the first edge of the first object, which starts level, in degrees."""
    edges = np.array([crop["corners"][0, 1] - crop["corners"][0, 0] for crop in crops])
    return np.degrees(np.arctan2(edges[:, 1], edges[:, 0]))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"same"}),
        ({"flip": "horizontal"}, {"same", "mirror"}),
        ({"flip": "both"}, {"same", "mirror", "upside down", "half"}),
        ({"rotate_probability": 1, "rotate_degrees": 90, "rotate_step": 90}, QUARTERS - {"half"}),
    ],
)
def test_flips_and_turns_are_those_asked_for_and_equally_likely(settings, expected):
    seen = poses(crops(**settings))
    assert set(seen) == expected
    assert min(seen.values()) > 0.7 * 200 / len(expected)


def test_turns_are_as_frequent_and_as_large_as_asked():
    degrees = turns(crops(rotate_probability=0.25, rotate_degrees=30))
    assert 0.15 < np.mean(degrees != 0) < 0.35
    assert -30 <= degrees.min() < -25 and 25 < degrees.max() <= 30


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, QUARTERS),
        ({"rotate_step": 15}, QUARTERS),
        ({"rotate_step": 180}, {"same", "half"}),
        ({"rotate_degrees": 100}, QUARTERS - {"half"}),
        ({"rotate_degrees": 89}, {"same"}),
        ({"flip": "horizontal"}, set(POSES)),
    ],
)
def test_one_upright_label_allows_only_quarter_turns(settings, expected):
    made = crops(80, upright=(False, True), rotate_probability=1, **settings)
    assert set(poses(made)) == expected
    np.testing.assert_allclose(np.sin(np.radians(2 * turns(made))), 0, atol=1e-9)


def test_overhang_shows_padding_on_the_right_and_below_up_to_its_share():
    black = np.array([~crop["image"].any(axis=-1) for crop in crops(overhang=0.25)])
    columns, rows = black.all(axis=1), black.all(axis=2)
    for lines in (columns, rows):
        assert set(lines.sum(axis=1)) == set(range(9))
        assert not lines[:, :24].any()
