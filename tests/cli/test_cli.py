import numpy as np
import pytest
from PIL import Image

from tests.support import python, write_tree

FILES = {
    "data/a.png": (512, 512),
    "data/a.txt": "100 100 300 100 300 200 100 200 $ship$ 0",
    "found/Task1_$ship$.txt": "a 0.9 100 100 300 100 300 200 100 200",
    "tiles/Task1_ship.txt": "a__1__0___0 0.9 1 1 9 1 9 9 1 9",
}


@pytest.mark.parametrize(
    "command",
    [
        "inspect {0}/data",
        "convert {0}/data --to yolo --out {0}/out",
        "evaluate --data {0}/data --detections {0}/found",
        "merge {0}/tiles --out {0}/out",
    ],
)
def test_light_commands_import_no_heavy_library(tmp_path, command):
    code = (
        "import sys; from rotdet.cli.main import main; status = main(sys.argv[1:]);"
        "heavy = {'jax', 'flax', 'tensorflow_datasets'} & set(sys.modules);"
        "sys.exit(status or ' '.join(heavy) or 0)"
    )
    result = python("-c", code, *command.format(write_tree(tmp_path, FILES)).split())
    assert (result.returncode, result.stderr) == (0, "")


def test_inspect_draws_labels_where_they_are(tmp_path, cli):
    status, output, _ = cli(
        "inspect", write_tree(tmp_path, FILES) / "data", "--draw", tmp_path / "drawn"
    )
    assert status == 0 and "Problems: none" in output
    picture = np.asarray(Image.open(tmp_path / "drawn/all_a.jpg"), int)
    changed = np.abs(picture - picture[0, 0]).sum(axis=-1) > 100
    assert changed[199:201, 110:290].any(axis=0).all() and not changed[110:190, 110:290].any()


def test_inspect_lists_every_error_and_exits_with_2(tmp_path, cli):
    files = FILES | {"data/b.txt": "1 2 3 4 5\n1 2 9 2 9 9 1 9 ship\n1 2 3 4 5 6 7 x ship"}
    status, output, _ = cli("inspect", write_tree(tmp_path, files) / "data")
    assert status == 2 and "b.txt:1: " in output and "b.txt:3: " in output


def test_two_kinds_of_results_in_one_folder_are_refused(tmp_path, cli):
    write_tree(tmp_path, FILES | {"found/detections.json": '{"images": []}'})
    status, _, message = cli(
        "evaluate", "--data", tmp_path / "data", "--detections", tmp_path / "found"
    )
    assert status == 2 and "two kinds" in message


def test_evaluate_prints_its_protocol_and_plots(tmp_path, cli):
    write_tree(tmp_path, FILES)
    arguments = "--detections", tmp_path / "found", "--plot", tmp_path / "pr.png"
    _, output, _ = cli("evaluate", "--data", tmp_path / "data", *arguments)
    assert "Protocol: dota" in output and output.count("100.0") == 21
    assert Image.open(tmp_path / "pr.png").width > 500
