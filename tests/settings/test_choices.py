import dataclasses

import numpy as np
import pytest

from rotdet import build_detector, geometry, load_config
from rotdet.labels.formats import dota
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in
from rotdet.settings.resolving import resolve
from rotdet.settings.schema import nested
from tests.support import sample, write_tree


def planned(folder, sides, degrees, labels=0, upright=0):
    rng = np.random.default_rng(0)
    angles = np.radians(upright + rng.uniform(-degrees, degrees, 200))
    boxes = np.c_[rng.uniform(100, 400, (200, 2)), np.broadcast_to(sides, (200, 2)), angles]
    objects = sample(geometry.to_corners(boxes), np.broadcast_to(labels, 200))
    write_tree(folder, {"a.png": (512, 512), "a.txt": dota.label_text(objects, "ab")})
    config = load_config("default", [f"data.path={folder}"])
    return nested(build_detector(config).settings.values())


@pytest.mark.parametrize(("degrees", "expected"), [(15, ("none", 20)), (90, ("both", 180))])
def test_data_with_an_upright_is_not_flipped_or_turned_over(tmp_path, degrees, expected):
    augment = planned(tmp_path, (80, 16), degrees)["augment"]
    assert (augment["flip"], augment["rotate_degrees"]) == expected


@pytest.mark.parametrize("upright", [0, 90])
def test_turns_reach_as_far_as_the_steep_objects_lean(tmp_path, upright):
    # A fifth of the objects lie 60 degrees to either side of the rest.
    directions = upright + np.resize([0, 0, 0, 0, 60, 0, 0, 0, 0, -60], 200)
    augment = planned(tmp_path, (80, 16), 1, upright=directions)["augment"]
    assert augment["flip"] == "none"
    assert augment["rotate_degrees"] == pytest.approx(60, abs=1)


def test_specks_get_a_finer_stride(tmp_path):
    assert planned(tmp_path / "a", (9, 4), 90)["model"]["min_level"] == 2
    assert planned(tmp_path / "b", (30, 12), 90)["model"]["min_level"] == 3


def test_a_rare_class_of_large_objects_gets_room_and_balancing(tmp_path):
    rare = np.arange(200) < 5
    config = planned(tmp_path / "a", np.where(rare[:, None], (260, 150), (20, 10)), 90, 1 * rare)
    assert config["data"]["balance"] and abs(config["data"]["crop_size"] - 300) <= 16
    assert config["model"]["max_level"] == 6
    assert not planned(tmp_path / "b", (20, 10), 90, np.arange(200) % 2)["data"]["balance"]


@pytest.mark.parametrize(
    ("side", "thickness", "minutes", "expected"),
    [
        (1200, 40, 4, ("fit", 352)),  # 11 px of 330, rounded up.
        (1200, 40, 60, ("fit", 448)),  # 14 px of 420.
        (1200, 200, 4, ("fit", 256)),
        (500, 5, 4, ("fit", 512)),  # Images are not enlarged.
        (1280, 12, 4, ("fit", 1024)),
        (4000, 12, 4, ("tile", 512)),
    ],
)
def test_the_scale_follows_the_objects_and_the_time(side, thickness, minutes, expected):
    boxes = np.array([[250.0, 250, 3 * thickness, thickness, turn] for turn in range(4)])
    image = dataclasses.replace(sample(geometry.to_corners(boxes)), size=(side, side))
    asked = asked_in(load_config("default", [f"train.minutes={minutes}"]))
    data = resolve(asked, [image], Hardware())[0].data
    assert (data.resize, data.image_size) == expected
