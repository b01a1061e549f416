import numpy as np
import pytest

from rotdet import read_dataset
from tests.support import write_tree

FILES = {
    "train/images/a b.v2.png": (100, 80),
    "train/labelTxt/a b.v2.txt": (
        "10.25 10 60 12 58 30 8 25.5 small car 1\n-5 40 30 40 30 90 -5 90 no: [x] 0"
    ),
    "train/images/empty.jpg": (30, 20),
    "train/labelTxt/empty.txt": "",
    "test/images/c.png": (64, 64),
    "test/labelTxt/c.txt": "1 1 20 1 20 9 1 9 small car 0",
}


@pytest.mark.parametrize(
    ("target", "said"),
    [("dota", []), ("coco", []), ("yolo", ["difficult"]), ("icdar", ["rounded", "no classes"])],
)
def test_a_round_trip_keeps_what_the_format_holds_and_says_the_rest(tmp_path, cli, target, said):
    before = read_dataset(write_tree(tmp_path / "in", FILES))
    status, _, messages = cli("convert", tmp_path / "in", "--to", target, "--out", tmp_path / "out")
    after = read_dataset(tmp_path / "out")
    assert (status, after.format, after.problems) == (0, target, [])
    assert len(messages.splitlines()) == len(said) and all(word in messages for word in said)
    assert list(after.splits) == list(before.splits)
    for split, samples in before.splits.items():
        for old, new in zip(samples, after.split(split), strict=True):
            assert (new.name, new.image.read_bytes()) == (old.name, old.image.read_bytes())
            np.testing.assert_allclose(
                new.corners, old.corners, atol=0.5 if target == "icdar" else 1e-6
            )
            assert new.ignore.tolist() == (old.ignore & (target != "yolo")).tolist()
            if target != "icdar":
                assert [after.classes[i] for i in new.labels] == [
                    before.classes[i] for i in old.labels
                ]


def test_converting_never_writes_among_other_files(tmp_path, cli):
    status, _, message = cli(
        "convert", write_tree(tmp_path, FILES), "--to", "dota", "--out", tmp_path
    )
    assert status == 2 and "not empty" in message
