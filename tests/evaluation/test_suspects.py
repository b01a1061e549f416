import csv
import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

from rotdet.evaluation.protocols import score
from rotdet.evaluation.suspects import suspect_labels
from tests.support import detections, rectangle, sample, write_tree

CAR, BUS = 0, 1


def place(number, down=0, width=40):
    return rectangle(100 * number, down, 100 * number + width, down + 20)


def suspects_of(truth, rows):
    corners, labels, scores = zip(*rows, strict=True)
    found = detections(corners, scores, labels, ("car", "bus"))
    report = score([sample([place(0)], name="first"), truth], [found[:0], found], found.classes)
    return suspect_labels(dataclasses.replace(report, cut_off=0.4))


def test_each_kind_is_found_and_the_surest_comes_first():
    truth = sample([place(0), place(1), place(2)])
    rows = [(place(0), CAR, 0.9), (place(1), BUS, 0.7), (place(2, down=12), CAR, 0.45)]
    found = suspects_of(truth, [*rows, (place(3), CAR, 0.5), (place(4), BUS, 0.58)])
    assert [(s.reason, s.row, s.as_json()["x"]) for s in found] == [
        ("car looks like bus", 1, 120),
        ("car has no label", None, 320),
        ("bus has no label", None, 420),  # It scores more, but no bus is labelled in this image.
        ("car is badly placed", 2, 220),
    ]
    assert {suspect.sample for suspect in found} == {truth}


@pytest.mark.parametrize(
    "row",
    [
        (place(0, down=8), CAR, 0.8),  # A second box on a label that was found.
        (place(0, width=8), CAR, 0.8),  # A part of it.
        (place(0), BUS, 0.8),  # The same object as another class.
        (place(1, width=8), CAR, 0.8),  # Within a region that is ignored.
        (place(2), CAR, 0.3),  # Not confident.
    ],
)
def test_the_detectors_own_mistakes_accuse_no_label(row):
    assert not suspects_of(sample([place(0), place(1)], ignore=[0, 1]), [(place(0), CAR, 0.9), row])


def test_an_object_or_a_label_is_listed_once():
    rows = [(place(1), CAR, 0.9), (place(1), BUS, 0.8)]
    rows += [(place(0, down=12), CAR, 0.7), (place(0, down=-12), CAR, 0.6)]
    kinds = [suspect.kind for suspect in suspects_of(sample([place(0)]), rows)]
    assert kinds == ["missing", "badly placed"]


def test_evaluate_prints_lists_and_draws_a_missing_label(tmp_path, cli):
    rows = "=a 0.8 1 1 30 1 30 30 1 30\n=a 0.9 500 400 560 400 560 430 500 430"
    files = {"data/=a.png": (900, 900), "data/=a.txt": "1 1 30 1 30 30 1 30 ship"}
    write_tree(tmp_path, files | {"found/Task1_ship.txt": rows})
    given = "--data", tmp_path / "data", "--detections", tmp_path / "found"
    _, output, _ = cli("evaluate", *given, "--suspects", tmp_path / "data")
    assert "=a at (530, 415): ship has no label" in output
    (row,) = csv.DictReader((tmp_path / "data/suspects.csv").read_text().splitlines())
    assert (row["kind"], row["image"], row["corner3_x"]) == ("missing", "'=a", "560.0")
    red, green, _ = np.asarray(Image.open(tmp_path / "data/suspects_1.jpg"), int).transpose(2, 0, 1)
    rows, columns = np.nonzero((green - red > 100) & (green > 180))
    extent = [columns.min(), columns.max(), rows.min(), rows.max()]
    np.testing.assert_allclose(extent, [83, 243, 123, 203], atol=3)
    report = json.loads(cli("evaluate", *given, "--json")[1])
    assert [suspect["image"] for suspect in report["suspects"]] == ["=a"]
