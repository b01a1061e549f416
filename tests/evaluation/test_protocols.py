import json

import numpy as np
import pytest

from rotdet import geometry
from rotdet.evaluation.curves import Curve, best_cut_off
from rotdet.evaluation.protocols import score
from tests.support import (
    area_ap_by_shapely,
    detections,
    random_boxes,
    rectangle,
    sample,
    write_tree,
)

A, B, FAR = rectangle(0, 0, 10, 10), rectangle(20, 0, 30, 10), rectangle(90, 90, 99, 99)


def at_50(protocol, targets, found, scores=None, ignore=None):
    scores = scores or [1 - index / 10 for index in range(len(found))]
    report = score(
        [sample(targets, ignore=ignore)], [detections(found, scores)], ["thing"], protocol
    )
    return report.scores["50"]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("area", (1 + 2 / 3) / 2),
        ("dota", (6 + 5 * 2 / 3) / 11),
        ("coco", (51 + 50 * 2 / 3) / 101),
        ("icdar", 0.8),
        ("msra", 0.8),
    ],
)
def test_a_hit_a_false_alarm_and_a_hit(protocol, expected):
    assert at_50(protocol, [A, B], [A, FAR, B]) == pytest.approx(expected)


@pytest.mark.parametrize("protocol", ["area", "dota", "coco", "icdar"])
def test_ignored_objects_count_neither_way(protocol):
    assert at_50(protocol, [A, B], [B, B, A], ignore=[0, 1]) == pytest.approx(1)
    assert at_50(protocol, [A, B], [A], ignore=[0, 1]) == pytest.approx(1)


def test_voc_gives_no_second_choice_but_coco_does():
    neighbour = rectangle(2, 0, 12, 10)
    assert at_50("area", [A, neighbour], [A, A]) == 0.5
    assert at_50("coco", [A, neighbour], [A, A]) == 1


def test_an_overlap_of_exactly_the_threshold_matches_only_in_coco():
    half = rectangle(0, 0, 5, 10)
    assert [at_50(protocol, [A], [half]) for protocol in ("area", "icdar", "coco")] == [0, 0, 1]


def test_msra_levels_boxes_limits_the_angle_and_credits_difficult_ones():
    def line(theta):
        return geometry.to_corners([0, 0, 100, 5, theta])

    assert [at_50("msra", [line(0)], [line(turn)]) for turn in (0.38, 0.4)] == [1, 0]
    assert at_50("msra", [line(1.5)], [line(-1.5)]) == 1
    assert at_50("msra", [A, B], [B], ignore=[0, 1]) == pytest.approx(2 / 3)


def test_an_undetected_class_scores_zero_and_an_absent_one_is_left_out():
    classes = ("seen", "missed", "absent")
    found = detections([A, FAR], [0.9, 0.8], [0, 2], classes)
    report = score([sample([A, B], [0, 1])], [found], classes, "area")
    assert (report.scores["50"], report.classes["missed"]["50"], report.unscored) == (
        0.5,
        0,
        ["absent"],
    )


def test_area_ap_matches_a_slow_count_with_shapely():
    rng = np.random.default_rng(0)
    samples, found, rows = [], [], []
    for name in "abcde":
        boxes = random_boxes(rng, 12, 150) + np.array([3e6, 4e6, 0, 0, 0])
        guesses = np.repeat(boxes, 3, axis=0) + rng.normal(size=(36, 5)) * [3, 3, 1, 1, 0.1]
        samples.append(sample(geometry.to_corners(boxes), name=name))
        found.append(detections(geometry.to_corners(guesses), rng.random(36)))
        rows += zip([name] * 36, found[-1].scores, found[-1].corners, strict=True)
    scores = score(samples, found, ["thing"], "area").scores
    for percent in (50, 70, 85):
        assert scores[str(percent)] == pytest.approx(
            area_ap_by_shapely(samples, rows, percent / 100)
        )


def test_the_best_cut_off_lies_between_scores():
    hits, scores = np.array([True, True, False, False, False]), np.array([0.9, 0.8, 0.4, 0.3, 0.2])
    assert best_cut_off(Curve(hits, scores, 2)) == pytest.approx(0.6)


def test_dota_scores_match_the_devkit(shared, cli):
    data, found = shared / "data/dota/labels", shared / "data/dota/detections/bbavectors-val.zip"
    report = json.loads(cli("evaluate", "--data", data, "--detections", found, "--json")[1])
    assert (report["protocol"], report["scores"]["50"]) == (
        "dota",
        pytest.approx(0.8127037799, abs=1e-5),
    )
    for percent, classes in json.loads((shared / "cases/dota-devkit.json").read_text())[
        "scores"
    ].items():
        assert {name: report["classes"][name][percent] for name in classes} == pytest.approx(
            classes, abs=1e-5
        )
    report = json.loads(
        cli("evaluate", "--data", data, "--detections", found, "--json", "--protocol", "area")[1]
    )
    assert report["scores"]["50"] == pytest.approx(0.848238716, abs=1e-5)


def test_icdar_counts_match_the_published_result(shared, cli):
    folder = shared / "data/icdar2015/results"
    report = json.loads(
        cli(
            "evaluate",
            "--data",
            folder / "gt.zip",
            "--detections",
            folder / "pixellink.zip",
            "--json",
        )[1]
    )
    assert [report[key] for key in ("matches", "targets", "detections")] == [1696, 2077, 2046]


def test_merging_tiles_undoes_offset_and_scale_and_drops_repeats(tmp_path, cli):
    rows = [
        "a__b__1__0___0 0.9 110 10 130 10 130 20 110 20",
        "a__b__1.0__100___0 0.8 10 10 30 10 30 20 10 20",
        "a__b__0.5__100___50 0.7 0 0 10 0 10 5 0 5",
        "c__1024__100___0 0.6 10 10 30 10 30 20 10 20",
    ]
    write_tree(
        tmp_path, {"tiles/Task1_ship.txt": "\n".join(rows), "labels/c.txt": "0 0 9 0 9 9 0 9 ship"}
    )
    assert cli("merge", tmp_path / "tiles", "--out", tmp_path / "out")[0] == 0
    assert (tmp_path / "out/Task1_ship.txt").read_text().splitlines() == [
        "a__b 0.9 110 10 130 10 130 20 110 20",
        "a__b 0.7 200 100 220 100 220 110 200 110",
        "c 0.6 110 10 130 10 130 20 110 20",
    ]
    status, _, message = cli("merge", tmp_path / "tiles", "--out", tmp_path / "tiles")
    assert status == 2 and "would be overwritten" in message
    status, _, message = cli(
        "evaluate", "--data", tmp_path / "labels", "--detections", tmp_path / "tiles"
    )
    assert status == 2 and "rotdet merge" in message
