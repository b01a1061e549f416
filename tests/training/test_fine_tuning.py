import numpy as np
import pytest

import rotdet
from rotdet.data.synthetic import write_scenes
from rotdet.training.fine_tuning import _carry_classes


def test_known_classes_keep_what_was_learned_under_their_new_numbers(trained, detector, tmp_path):
    scenes = write_scenes(
        tmp_path / "a", {"train": 12, "val": 4}, classes=("truck", "pad", "court")
    )
    settings = [f"data.path={scenes}", f"train.init={trained}", "train.steps=1"]
    settings += ["train.learning_rate=0", "train.validations=1", "data.crop_size=96"]
    rotdet.train(rotdet.load_config("default", settings), tmp_path / "run")
    tuned, image = (
        rotdet.Detector.load(tmp_path / "run"),
        trained / "scenes/test/images/test0001.png",
    )
    assert tuned.classes == ("court", "pad", "truck") != detector.classes
    before, after = detector(image, min_score=0.5), tuned(image, min_score=0.5)
    known = [name for name in before.names if name != "boat"]
    assert known and sorted(after.names) == sorted(known)


def test_a_region_head_keeps_its_background_and_box():
    trained = np.array([[10.0, 11, 20, 30, 31]])  # Two classes, background, two box numbers.
    carried = _carry_classes("params/head/output/kernel", np.zeros((1, 6)), trained, "xBa", "ab")
    assert carried.tolist() == [[0, 11, 10, 20, 30, 31]]


@pytest.mark.parametrize(
    ("config", "setting", "message"),
    [("r3det", "seed=0", "holds a retinanet model"), ("default", "model.width=24", "that fits")],
)
def test_another_network_is_refused(trained, scenes, tmp_path, config, setting, message):
    settings = [f"data.path={scenes}", f"train.init={trained}", setting]
    with pytest.raises(rotdet.InputError, match=message):
        rotdet.train(rotdet.load_config(config, settings), tmp_path / "run")
