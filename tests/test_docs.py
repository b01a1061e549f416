"""Runs the commands and examples of the README and the manual, on tiny data and a tiny network."""

import functools
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

import rotdet
from rotdet.cli.main import build_parser
from rotdet.data.synthetic import write_scenes
from rotdet.images.video import writing_video
from rotdet.training import clusters, run, trainable
from tests.images.scenes import write_map_data
from tests.support import ROOT, SMALLEST, write_tree

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES.remove(ROOT / "docs/labelling.md")  # test_labelling_loop.py runs that one.
INSTALLING = ("make", "pip", "source")

pytestmark = pytest.mark.usefixtures("unoptimised")


def blocks(page):
    """The language, title and text of each."""
    pattern = r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```'
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def stage(tmp_path, trained, monkeypatch):
    """A folder with every file that the pages mention."""
    monkeypatch.chdir(tmp_path)
    scenes = write_scenes(tmp_path / "DATA", {"train": 6, "val": 2, "test": 2})
    for name in ("my-data", "more-data", "HRSC2016", "SSDD"):
        shutil.copytree(scenes, name)
    shutil.copytree(ROOT / "configs", "configs")
    shutil.copytree(scenes / "test/images", "photos")
    for name in ("harbour.jpg", "a.jpg", "b.jpg", "scene.tif"):
        Image.open("photos/test0000.png").save(name)
    shutil.copytree(trained, "runs/ships", ignore=shutil.ignore_patterns("scenes", "checkpoints"))
    for name, image in (("results.zip", "val0000"), ("tiles.zip", "a__1__0___0")):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("Task1_boat.txt", f"{image} 0.9 1 1 9 1 9 9 1 9")
    with zipfile.ZipFile(ROOT / "tests/stored/mmrotate.zip") as archive:
        shutil.move(archive.extract("1.x-rtmdet.pth"), "rotated_rtmdet_tiny-3x-dota-9d821076.pth")
    text = {"train/IMG_1.gt": "0 0 5 5 40 10 0.1", "train/IMG_1.JPG": (64, 64)}
    write_tree(tmp_path / "MSRA-TD500", text)
    boxes = {"images/a.png": (64, 64), "labels/a.txt": "0 0.5 0.5 0.5 0.25"}
    write_tree(tmp_path / "upright-data", boxes)
    with writing_video(tmp_path / "flight.mp4", 25) as add:
        add(np.asarray(Image.open("harbour.jpg")))
    write_map_data(tmp_path / "harbour")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def shrunk(config, steps=1, check=run.asked_in):
        asked = check(config)
        if model := asked.given.get("train.init"):
            small = rotdet.load_config("default", ["train.steps=1", f"train.init={model}"])
        else:
            small = rotdet.load_config("demo", [f"train.steps={steps}", *SMALLEST])
        small.data.path, small.model.assignment = asked.paths, asked.given.get("model.assignment")
        return check(small)

    monkeypatch.setattr(run, "asked_in", shrunk)
    monkeypatch.setattr(trainable, "asked_in", functools.partial(shrunk, steps=60))
    monkeypatch.setattr(clusters, "connect", lambda *_: None)  # tests/training runs real pods.


def run_command(line, cli, monkeypatch):
    line = line.replace("gs://", "").rstrip('"& ')
    if launched := re.search("python launch.py (.*)", line):
        monkeypatch.setattr(sys, "argv", ["launch.py", *shlex.split(launched[1])])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(ROOT / "launch.py"), run_name="__main__")
    elif (words := shlex.split(line, comments=True)) and words[0] not in INSTALLING:
        status, _, said = cli(*words[1:])
        assert (words[0], status) == ("rotdet", 0), f"{line}\n{said}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(not title for _, title, _ in blocks(page))],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, stage, cli, monkeypatch):
    names = {}
    for language, _, text in blocks(page):
        assert language in ("sh", "python")
        if language == "python":
            exec(text, names)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line, cli, monkeypatch)
    if "detect" in names:
        corners, *_ = names["detect"]("harbour.jpg")
        expected = rotdet.Detector.load("runs/ships")("harbour.jpg").corners
        assert len(corners) and corners == pytest.approx(expected, abs=0.01)
    if "history" in names:
        assert len(text.splitlines()) < 30 and len(history := names["history"]) == 60
        assert sum(history[-10:]) < 0.8 * sum(history[:10])
    if "get_config" in names:
        boxes = [12, 9, 36, 12, 0.5], [10, 10, 40, 10, 0.3]
        assert names["get_config"]().loss.function(*boxes) > 0


def test_a_detector_a_loss_a_backbone_and_a_format_are_added_as_the_manual_says(tmp_path):
    for folder in ("rotdet", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for language, title, text in blocks(ROOT / "docs/architecture.md"):
        if language == "diff":
            lines, text = text.splitlines(keepends=True), (tmp_path / title).read_text()
            for above, added in zip(lines[::2], lines[1::2], strict=True):
                assert text.count(above[1:]) == 1
                text = text.replace(above[1:], above[1:] + added[1:])
        (tmp_path / title).write_text(text)
    write_tree(tmp_path / "data", {"a.png": (64, 64), "a.boxes": "30 30 40 12 0.3 fishing boat"})
    settings = [*SMALLEST, "model.backbone=plain", "loss.name=hellinger", "train.steps=2"]
    settings += ["model.first_logit=-3"]
    code = """if True:
        import sys, rotdet, rotdet.cli.main as cli
        assert cli.main(sys.argv[1:]) == 0
        config = rotdet.load_config("demo", ["data.path=data"])
        batch = next(rotdet.build_detector(config).batches())
        assert set(batch["depths"][batch["present"]].tolist()) == {2.5}
    """
    command = [sys.executable, "-c", code, "train", "--data=data", "--workdir=run"]
    command += ["--config=single_tower"]
    command += [f"--set={setting}" for setting in settings]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(
        word in result.stderr
        for word in ("fishing boat", "single_tower on plain", "loss hellinger")
    )


def test_every_commands_help_has_an_example_that_parses():
    parser = build_parser()
    (commands,) = (action for action in parser._actions if action.dest == "command")
    for name, command in commands.choices.items():
        example = command.format_help().split("example: rotdet ")[1]
        assert parser.parse_args(example.split()).command == name
