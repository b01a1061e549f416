import json
import shutil
from urllib.parse import unquote

import pytest
from PIL import Image

from rotdet import outputs
from rotdet.errors import InputError
from rotdet.files import escape_name
from rotdet.outputs import Outputs, without_drawings
from tests.support import python, write_tree

RECORD = ".rotdet-output.json"


def test_only_the_same_commands_unedited_files_are_replaced(tmp_path):
    write_tree(tmp_path, {"mine.txt": "mine"})
    for text in ("one", "two"):
        Outputs(tmp_path, "predict", ["labels/a.txt"]).write("labels/a.txt", text)
    assert (tmp_path / "labels/a.txt").read_text() == "two"
    with pytest.raises(InputError, match="is not from `rotdet merge`"):
        Outputs(tmp_path, "merge", ["labels/a.txt"])
    running = Outputs(tmp_path, "predict", ["labels/a.txt"])
    (tmp_path / "labels/a.txt").write_text("owt")
    for name, why in (("labels/a.txt", "has been edited"), ("mine.txt", "is not from")):
        running.remove(name)
        with pytest.raises(InputError, match=why):
            running.write(name, "new")
    assert [path.read_text() for path in sorted(tmp_path.rglob("*.txt"))] == ["owt", "mine"]


@pytest.mark.parametrize("moment", ["zlib.crc32 = die", "Path.replace = die"])
def test_a_killed_command_keeps_what_it_finished_and_runs_again(tmp_path, moment):
    Outputs(tmp_path, "predict").write("b.txt", "old")
    code = f"""
import os, sys, zlib
from pathlib import Path
from rotdet.outputs import Outputs
die = lambda *_: os._exit(9)  # Like SIGKILL, this runs no `finally`.
out = Outputs(Path(sys.argv[1]), "predict")
out.write("a.txt", "done")
with out.writing("b.txt") as draft:
    draft.write_text("half")
    {moment}
"""
    assert python("-c", code, tmp_path).returncode == 9
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["done", "old"]
    Outputs(tmp_path, "predict", ["a.txt", "b.txt"], alone=True).write("b.txt", "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == [RECORD, "a.txt", "b.txt"]


def test_drawings_are_not_input_even_in_a_copy_of_their_folder(tmp_path):
    write_tree(tmp_path, {"out/photo.jpg": (9, 9)})
    out = Outputs(tmp_path / "out", "predict")
    out.draw("drawn.jpg", Image.new("RGB", (9, 9)))
    out.write("copy.jpg", tmp_path / "out/photo.jpg")
    shutil.copytree(tmp_path / "out", tmp_path / "moved", copy_function=shutil.copyfile)
    kept = without_drawings(sorted(tmp_path.glob("moved/*.jpg")))
    assert [path.name for path in kept] == ["copy.jpg", "photo.jpg"]


def test_a_record_of_release_0_2_still_counts(tmp_path):
    write_tree(tmp_path, {"a.jpg": (9, 9), "a.txt": "old"})
    stamps = {p.name: [p.stat().st_size, p.stat().st_mtime_ns] for p in tmp_path.iterdir()}
    (tmp_path / RECORD).write_text(json.dumps(stamps))
    Outputs(tmp_path, "predict", list(stamps)).write("a.txt", "new")
    assert without_drawings([tmp_path / name for name in stamps]) == [tmp_path / "a.txt"]


@pytest.mark.parametrize("record", ["", "[1]", '{"a.txt": 3}', '{"a.txt": [4, ', "[" * 9999])
def test_a_damaged_record_vouches_for_nothing(tmp_path, record):
    write_tree(tmp_path, {RECORD: record, "a.txt": "mine"})
    for _ in range(2):
        Outputs(tmp_path, "predict").write("b.txt", "new")
    with pytest.raises(InputError, match="would be overwritten"):
        Outputs(tmp_path, "predict", ["a.txt"])


def test_the_record_does_not_grow_with_every_run(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_SPARE_ENTRIES", 0)
    for run in range(20):
        Outputs(tmp_path, "predict", ["a.txt"]).write("a.txt", str(run))
    assert len((tmp_path / RECORD).read_text().splitlines()) < 5


def test_a_file_that_windows_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    def held_once(*_):
        monkeypatch.undo()
        raise PermissionError

    monkeypatch.setattr(type(tmp_path), "replace", held_once)
    Outputs(tmp_path, "predict").write("a.txt", "new")
    assert (tmp_path / "a.txt").read_text() == "new"


def test_a_folder_that_cannot_serve_is_refused_with_the_cause(tmp_path):
    write_tree(tmp_path, {"old/a.txt": "mine"})
    with pytest.raises(InputError, match=r"holds other files, such as old/a\.txt"):
        Outputs(tmp_path, "convert", ["b.txt"], alone=True)
    with pytest.raises(InputError, match="a file stands where a folder is needed"):
        Outputs(tmp_path / "old/a.txt/out", "convert")


def test_any_text_becomes_a_file_name_that_every_system_takes():
    texts = ["../a", "NUL.txt", "com1", "a.", "50%", "console.txt"]
    names = ["%2E.%2Fa", "%4EUL.txt", "%63om1", "a%2E", "50%25", "console.txt"]
    assert list(map(escape_name, texts)) == names and list(map(unquote, names)) == texts
    first, second = (escape_name(f"{'船' * 150}{middle}{'船' * 150}.txt") for middle in "ab")
    assert first != second and first.endswith(".txt") and len(first.encode()) < 200
