"""Every image and label file ends in a split that is used, or in a problem with the reason."""

import itertools
import json
import random

import pytest

from rotdet import InputError, read_dataset
from tests.labels.layouts import FORMATS, assert_all_accounted_for, write_part


@pytest.mark.parametrize("seed", range(80))
def test_generated_data_sets_side_by_side_lose_and_confuse_nothing(tmp_path, seed):
    rng, widths, truth = random.Random(seed), itertools.count(20), {}
    parts = [tmp_path / name for name in ("north", "south", "west")[: rng.randint(1, 3)]]
    for part in parts:
        truth |= write_part(rng, part, widths, rng.choice(FORMATS))
    for data in (tmp_path, parts):
        dataset = read_dataset(data)
        assert_all_accounted_for(dataset, tmp_path)
        uses = {"trained": dataset.training_samples(), **dataset.splits}
        found = {
            sample.size[0]: (
                dataset.classes[sample.labels[0]],
                use,
                round(sample.corners[0, :, 0].max()),
            )
            for use in ("trained", "val", "test")
            for sample in uses.get(use, ())
            if len(sample.labels)
        }
        assert found == {
            width: (name, split if split in ("val", "test") else "trained", width + 9)
            for width, (name, split) in truth.items()
        }


def test_the_layouts_of_other_tools_lose_nothing(shared):
    folder, refused = shared / "cases/files", set()
    cases = json.loads((folder / "expected.json").read_text())
    for name, case in cases.items():
        path = folder / case["path"]
        try:
            dataset = read_dataset(path, case.get("options", " ").split(" ")[1] or None)
        except InputError:
            refused.add(name)
        else:
            assert_all_accounted_for(dataset, path if path.is_dir() else path.parent)
    assert refused <= {name for name, case in cases.items() if case.get("may_refuse")}
