import json
import shutil

import pytest

import rotdet
from rotdet.cli import reproduce


@pytest.fixture
def reproduced(trained, cli, monkeypatch):
    """The command, on a run that has finished. The manual's example does the training too."""
    monkeypatch.setattr(reproduce, "train_with", lambda *_: None)

    def run(row, data, *flags):
        status, output, said = cli("reproduce", row, "--data", data, "--workdir", trained, *flags)
        assert status == 0, said
        return json.loads(output) if "--json" in flags else output

    return run


@pytest.mark.parametrize(
    ("data", "protocol", "figure", "theirs"),
    [("hrsc2016", "dota", "AP75", 72.39), ("msra-td500", "icdar", "Hmean75", 46.95)],
)
def test_a_row_is_scored_by_its_papers_protocol(
    reproduced, detector, trained, data, protocol, figure, theirs
):
    row, scenes = f"kld/{data}/retinanet-kld", trained / "scenes"
    result = reproduced(row, scenes, "--json")
    ours = 100 * rotdet.evaluate(scenes, detector, split="test", protocol=protocol).scores["75"]
    assert ours > 0 and result["ours"][figure] == pytest.approx(ours)
    assert (result["published"][figure], result["split"], result["images"]) == (theirs, "test", 16)
    assert result["differences"]["train.steps"] == {"row": 130_000, "run": 500}
    assert "train.momentum" not in result["differences"]
    lines = [line.split() for line in reproduced(row, scenes).splitlines()]
    assert [figure, f"{ours:.2f}", str(theirs)] in lines
    assert ["train.optimiser", "muon", "sgd"] in lines


@pytest.mark.parametrize("with_val", [True, False])
def test_dotas_unlabelled_test_images_become_task_1_files(reproduced, trained, tmp_path, with_val):
    scenes, data = trained / "scenes", tmp_path / "data"
    for part in ["train", "test/images"] + ["val"] * with_val:
        shutil.copytree(scenes / part, data / part)
    flags = "--json", "--out", tmp_path / "out", "--set", "data.train_split=train"
    result = reproduced("kld/dota/retinanet-kld", data, *flags)
    assert result["submission"] == str(tmp_path / "out")
    assert rotdet.evaluate(scenes, detections=tmp_path / "out", split="test").scores["50"] > 0.3
    assert "AP50" not in result["ours"] and ("val AP50:95" in result["ours"]) == with_val


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("retinanet", "published row"),
        ("kld/hrsc2016/retinanet-kdl", "kld/hrsc2016/retinanet-kld"),
        ("kld/hrsc2016/retinanet-kld", "no images to score"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(cli, scenes, tmp_path, row, message):
    shutil.rmtree(scenes / "test")
    (scenes / "train").rename(scenes / "trainval")
    status, _, said = cli("reproduce", row, "--data", scenes, "--workdir", tmp_path / "run")
    assert status == 2 and message in said and not (tmp_path / "run").exists()
