import json
from xml.etree import ElementTree

import pytest

import rotdet
from tests.support import write_tree

MARKUP = "<b>$a&b$"
BOXES = [f"{x} 0 {x + 40} 0 {x + 40} 20 {x} 20" for x in range(0, 1500, 100)]


def text_of(shown):
    """What a notebook shows, provided that it has none of the user's markup."""
    page = ElementTree.fromstring(f"<div>{shown._repr_html_()}</div>")
    assert page.find(".//b") is None and all(text.count("$") < 2 for text in page.itertext())
    return "".join(page.itertext())


@pytest.fixture
def folder(tmp_path):
    labels = f"{BOXES[0]} ship\n{BOXES[1]} ship\n{BOXES[2]} {MARKUP}"
    found = f"a 0.9 {BOXES[0]}\na 0.8 {BOXES[2]}\na 0.1 {BOXES[1]}"
    files = {"data/a.txt": labels, "data/a.png": (256, 32), "found/Task1_ship.txt": found}
    return write_tree(tmp_path, files)


def test_python_and_the_command_give_one_report(folder, cli):
    report = rotdet.evaluate(str(folder / "data"), detections=folder / "found", min_score=0.5)
    given = "--data", folder / "data", "--detections", folder / "found", "--min-score", 0.5
    assert cli("evaluate", *given)[1] == f"{report}\n"
    printed = json.loads(cli("evaluate", *given, "--json")[1])
    assert printed == report.as_json()
    assert [printed[key] for key in ("cut_off", "precision", "recall")] == [0.5, 1 / 2, 1 / 3]
    matrix = [[0, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert printed["confusion"] == {"classes": [MARKUP, "ship"], "matrix": matrix}
    assert printed["by_size"]["small"]["targets"] == 3 and printed["angle_error"]["mean"] == 0
    lines = [line.split() for line in str(report).splitlines()]
    assert ["ship", "54.5", "54.5", "54.5", "2", "2", "50.0", "50.0", "0.0"] in lines
    assert ["ship", "0", "1", "1"] in lines
    assert MARKUP in text_of(report)
    assert [path.name for path in report.draw_mistakes(folder)] == [
        "misses.jpg",
        "false_alarms.jpg",
    ]


def test_fifteen_classes_fit_a_screen(tmp_path):
    names = [f"ground-track-fld{number:02}" for number in range(15)]
    files = {"data/a.txt": "\n".join(map(" ".join, zip(BOXES, names, strict=True)))}
    for number, name in enumerate(names):
        files[f"found/Task1_{name}.txt"] = f"a 0.9 {BOXES[number - 1]}"
    write_tree(tmp_path, files)
    lines = str(rotdet.evaluate(tmp_path / "data", detections=tmp_path / "found")).splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 90
    assert f"  1 {names[0]} as {names[1]}" in lines


def test_a_model_is_counted_at_its_saved_cut_off(trained, detector):
    dataset = rotdet.read_dataset(trained / "scenes")
    report = rotdet.evaluate(dataset, model=detector)
    found = detector(dataset.split("test"))
    assert report.counts.detections == sum(map(len, found)) < len(report.found)
    assert report.cut_off == detector.min_score and report.scores["50"] > 0.5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"detections": None}, "either model= or detections="),
        ({"model": "runs/a"}, "not both"),
        ({"detections": []}, "path of result files"),
        ({"min_score": 50}, "from 0 to 1"),
        ({"protocol": "DOTA1"}, "Unknown protocol"),
        ({"classes": ["ship"]}, "others would score 0"),
        ({"flip": True}, "flip has no effect"),
    ],
)
def test_arguments_that_cannot_work_are_refused(folder, given, message):
    with pytest.raises(rotdet.InputError, match=message):
        rotdet.evaluate(folder / "data", **{"detections": folder / "found"} | given)


def test_a_conversion_says_what_it_wrote_and_stands_for_its_folder(tmp_path):
    write_tree(
        tmp_path, {"data/a.txt": f"{BOXES[0]} ship 1\n{BOXES[1]} ship 0", "data/a.png": (256, 32)}
    )
    result = rotdet.convert(str(tmp_path / "data"), "yolo", str(tmp_path / "$a&b$"))
    assert (result.images, result.objects, rotdet.read_dataset(result).format) == (1, 2, "yolo")
    assert "$a&b$ as yolo" in text_of(result) and "no difficult flag: 1" in text_of(result)
    with pytest.raises(rotdet.InputError, match="Did you mean 'yolo'"):
        rotdet.convert(tmp_path / "data", "yolov8", tmp_path / "other")
