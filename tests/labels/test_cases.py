"""Files in the layouts of other tools and data sets, against the objects that each should give."""

import json

import numpy as np
import pytest

from rotdet import InputError, read_dataset
from tests.support import SHARED

FOLDER = SHARED / "cases/files"
CASES = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.exists() else {}
# The one case that is refused, and the words that tell the user why.
REFUSED = {"yolo-pose": "keypoint"}
# How many of each case's objects were labelled without an angle, where any were.
UPRIGHT = {"yolo-upright": 3, "yolo-mixed-rows": 1, "dronevehicle": 1, "labelme-json": 1}


def distance(a, b):
    """The furthest that a corner of either outline is from the other's nearest corner."""
    gaps = np.linalg.norm(np.array(a)[:, None] - np.array(b), axis=-1)
    return max(gaps.min(0).max(), gaps.min(1).max())


@pytest.mark.parametrize("name", CASES or ["none"])
def test_each_case_gives_its_objects_classes_and_flags(shared, name):
    case = CASES[name]
    arguments = FOLDER / case["path"], *case.get("options", "").split()[1:]
    if name in REFUSED:
        assert case["may_refuse"]
        with pytest.raises(InputError, match=REFUSED[name]):
            read_dataset(*arguments)
        return
    dataset = read_dataset(*arguments)
    found = [
        (sample.image.name, dataset.classes[label], ignore, split, corners)
        for split, samples in dataset.splits.items()
        for sample in samples
        for label, ignore, corners in zip(sample.labels, sample.ignore, sample.corners, strict=True)
    ]
    assert len(found) == len(case["objects"])
    for (*facts, split, corners), expected in zip(found, case["objects"], strict=True):
        assert facts == [expected["image"], expected["class"], expected.get("ignore", False)]
        assert split == expected.get("split", split)
        assert distance(corners, expected["corners"]) < case.get("tolerance_px", 0.01)
    assert list(dataset.classes) == case.get("classes", list(dataset.classes))
    assert sum(sample.objects.upright.sum() for sample in dataset.samples) == UPRIGHT.get(name, 0)


@pytest.mark.parametrize("name", [name for name in CASES if "ap50" in CASES[name]] or ["none"])
def test_each_case_with_exact_results_scores_in_full(shared, cli, name):
    data, results = (FOLDER / CASES[name][key] for key in ("path", "detections"))
    _, output, _ = cli("evaluate", "--data", data, "--detections", results, "--json")
    assert 100 * json.loads(output)["scores"]["50"] == pytest.approx(CASES[name]["ap50"])
