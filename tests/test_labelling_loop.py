"""Goes once round the labelling loop, with the commands of docs/labelling.md."""

import json
import re
import shutil
from pathlib import Path

import pytest

import rotdet
from tests.support import ROOT

ONE_STEP = "--set train.steps=1 --set train.validations=1 --set data.crop_size=96"


def copy(files, folder):
    Path(folder).mkdir(parents=True)
    for file in files:
        shutil.copy(file, folder)


@pytest.mark.usefixtures("unoptimised")
def test_train_prelabel_correct_and_train_on_both(trained, tmp_path, cli, monkeypatch):
    page = (ROOT / "docs/labelling.md").read_text("utf-8").replace("--minutes 10", ONE_STEP)
    first, prelabel, second, evaluate, check = re.findall(r"^rotdet (.*)", page, re.MULTILINE)

    def run(command, expected=0):
        status, output, said = cli(*command.split())
        assert status == expected, said
        return output

    monkeypatch.chdir(tmp_path)
    for split, count in (("train", 6), ("val", 2)):
        for kind in ("images", "labelTxt"):
            files = sorted((trained / "scenes" / split / kind).iterdir())[:count]
            copy(files, f"my-data/{split}/{kind}")
    copy(sorted((trained / "scenes/test/images").iterdir())[:3], "photos")
    # The shared model, which was trained on these scenes and more, stands in for the first run.
    assert first.startswith("train --data my-data --workdir runs/first")
    shutil.copytree(trained, "runs/first", ignore=shutil.ignore_patterns("scenes", "checkpoints"))

    assert "most unsure" in run(prelabel)
    edited = Path("prelabelled/images/test0001.json")
    labels = json.loads(edited.read_text())
    shape = labels["shapes"][0]
    shape |= {"label": "raft", "points": [[x + 3, y] for x, y in shape["points"]]}
    edited.write_text(json.dumps(labels))
    run(prelabel, expected=2)

    run(second)
    model, both = (
        rotdet.Detector.load("runs/second"),
        rotdet.read_dataset(["my-data", "prelabelled"]),
    )
    learned = {sample.name: sample for sample in model.run.trained_on(both)}
    assert set(model.classes) == {"boat", "court", "truck", "raft"}
    assert len(learned) == 6 + 3
    (raft,) = learned["test0001"].corners[learned["test0001"].labels == both.classes.index("raft")]
    assert sorted(raft.round(2).tolist()) == sorted(
        [round(x, 2), round(y, 2)] for x, y in shape["points"]
    )
    report = json.loads(run(f"{evaluate} --json"))
    # One step cannot learn this: the score shows that the second model started from the first.
    assert (report["split"], report["trained_on"]) == ("val", 0) and report["scores"]["50"] > 0.5

    Path("my-data/train/labelTxt/train0002.txt").write_text("")
    assert re.search(r"The likeliest:\n  train0002 at .* has no label", run(check))
    assert Path("check/suspects_1.jpg").exists()
