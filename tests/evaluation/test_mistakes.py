import dataclasses

import numpy as np
import pytest
from PIL import Image

from rotdet.evaluation.mistakes import worst_mistakes
from rotdet.evaluation.protocols import PROTOCOLS, score
from tests.support import detections, rectangle, sample, write_tree


def test_mistakes_are_ranked_and_explained():
    places = [rectangle(100 * i, 0, 100 * i + 40 + i, 20) for i in range(7)]
    truth = sample(places[:6], ignore=[0, 0, 0, 0, 0, 1])
    shifted = np.add(places[3], [0, 10])
    shapes = [places[0], places[6], places[1], shifted, places[0], places[2]]
    found = detections(shapes, [0.9, 0.8, 0.7, 0.6, 0.5, 0.1], [0, 0, 1, 0, 0, 0], ("car", "bus"))
    report = score([sample([]), truth], [found[:0], found], found.classes)
    misses, alarms, *_ = worst_mistakes(dataclasses.replace(report, cut_off=0.3), 10)
    assert [m.reason for m in misses] == [
        "car: not seen",
        "car: scored only 0.10",
        "car: taken for bus",
        "car: IoU only 0.33",
    ]
    assert [m.reason for m in alarms] == [
        "car 0.80: no label here",
        "bus 0.70: labelled car",
        "car 0.60: IoU only 0.33",
        "car 0.50: found twice",
    ]
    np.testing.assert_array_equal(misses[0].corners, places[4])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_mistakes_are_those_that_the_score_counts(protocol):
    twice, once, nothing = (rectangle(100 * i, 0, 100 * i + 40, 20) for i in range(3))
    found = detections([twice, once, nothing], [0.9, 0.8, 0.7])
    report = score([sample([twice, twice, once])], [found], found.classes, protocol)
    worst = worst_mistakes(report, 10)
    assert report.pooled.recall[-1] == pytest.approx(2 / 3)
    assert [miss.reason for miss in worst.misses] == ["thing: labelled twice"]
    assert (worst.total_misses, worst.total_false_alarms) == (1, 1)


def test_hmean_draws_every_false_alarm_that_it_counts(tmp_path, cli):
    rows = "a 0.9 1 1 30 1 30 30 1 30\na 0.1 41 1 60 1 60 30 41 30"
    files = {"data/a.png": (64, 64), "data/a.txt": "1 1 30 1 30 30 1 30 ship"}
    write_tree(tmp_path, files | {"found/Task1_ship.txt": rows})
    given = "--data", tmp_path / "data", "--detections", tmp_path / "found", "--protocol", "icdar"
    _, output, said = cli("evaluate", *given, "--draw", tmp_path / "drawn")
    assert "precision 0.5000" in output and "misses: 0, false alarms: 1." in said


@pytest.mark.parametrize(
    ("flag", "target", "mine"),
    [
        ("--plot", "a.png", "a.png"),
        ("--draw", "", "misses.jpg"),
        ("--suspects", "", "suspects.csv"),
    ],
)
def test_evaluate_replaces_no_file_of_the_users(tmp_path, cli, flag, target, mine):
    files = {"data/a.txt": "1 1 30 1 30 30 1 30 ship", f"out/{mine}": "mine"}
    write_tree(tmp_path, files | {"found/Task1_ship.txt": "a 0.9 1 1 30 1 30 30 1 30"})
    given = "--data", tmp_path / "data", "--detections", tmp_path / "found"
    status, _, said = cli("evaluate", *given, flag, tmp_path / "out" / target)
    assert status == 2 and "would be overwritten" in said
    assert (tmp_path / "out" / mine).read_text() == "mine"


def test_evaluate_draws_a_miss_in_the_middle_of_its_picture(tmp_path, cli):
    files = {"data/a.png": (900, 900), "data/a.txt": "500 400 560 400 560 430 500 430 ship"}
    write_tree(tmp_path, files | {"found/Task1_ship.txt": "a 0.9 1 1 30 1 30 30 1 30"})
    given = "--data", tmp_path / "data", "--detections", tmp_path / "found"
    assert cli("evaluate", *given, "--draw", tmp_path / "drawn")[0] == 0
    red, green, _ = np.asarray(Image.open(tmp_path / "drawn/misses.jpg"), int).transpose(2, 0, 1)
    rows, columns = np.nonzero(red - green > 100)
    # Twice the object's length fills the 320 pixels, inside a margin of 3.
    extent = [columns.min(), columns.max(), rows.min(), rows.max()]
    np.testing.assert_allclose(extent, [83, 243, 123, 203], atol=3)
    assert (tmp_path / "drawn/false_alarms.jpg").exists()
