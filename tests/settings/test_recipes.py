"""The published rows against their authors' configs.

authors.csv was read from yangxue0827/RotationDetection at c47b9dc. A row's `own` file states the
row's published score; another is only the nearest. ICDAR's NMS is in tools/test_icdar2015_base.py.
"""

import csv
import dataclasses
from pathlib import Path

import pytest

from rotdet import InputError, load_config
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import CONFIGS, asked_in
from rotdet.settings.published import published_rows
from rotdet.settings.resolving import resolve
from rotdet.settings.schema import class_thresholds
from rotdet.training.schedule import learning_rate
from tests.support import rectangle, sample

_LINES = Path(__file__).with_name("authors.csv").read_text(encoding="utf-8").splitlines()
AUTHORS = {row["row"]: row for row in csv.DictReader(_LINES)}
IMAGES = [dataclasses.replace(sample([rectangle(50, 50, 250, 90)]), size=(1280, 720))]


def resolved(name, *overrides, devices=1):
    return resolve(asked_in(load_config(name, overrides)), IMAGES, Hardware("gpu", devices, "9.0"))


@pytest.mark.parametrize("name", published_rows(CONFIGS / "published.csv"))
def test_a_row_has_its_authors_values(name):
    theirs, (settings, sizing) = AUTHORS[name], resolved(name)
    data, train, loss, augment = settings.data, settings.train, settings.loss, settings.augment
    gpus, images, rate = int(theirs["GPUs"]), int(theirs["MAX_ITERATION"]), float(theirs["LR"])
    assert (train.batch_size, train.learning_rate) == (gpus, rate)
    # They count the length and the decay in images, but the warm-up in steps.
    assert train.steps == pytest.approx(images / gpus, abs=1)
    assert train.warmup * train.steps == pytest.approx(int(theirs["WARM_SETP"]), abs=0.1)
    rates = [learning_rate(train, (int(theirs["DECAY_STEP"]) + n) / images) for n in (-1, 1)]
    assert rates == pytest.approx([rate, rate / 10])

    short, long = int(theirs["IMG_SHORT_SIDE_LEN"]), int(theirs["IMG_MAX_LENGTH"])
    assert (data.short_side or data.tile_size, data.image_size, data.crop_size) == (
        short,
        long,
        long,
    )
    if "/DOTA/" in theirs["file"]:
        assert round(600 * sizing.scale) == 800
    assert settings.model.nms_iou == float(theirs["NMS"])
    # Their KLD scales its terms by 0.05, and does not average them.
    is_kld = theirs["loss"] == "kld"
    assert loss.weight == pytest.approx(float(theirs["REG_WEIGHT"]) * (0.05 if is_kld else 1))
    assert train.sum_boxes == is_kld
    if theirs["FUNC"]:
        wrapper = loss.options["f"].removesuffix("1p"), loss.options["tau"]
        assert wrapper == (theirs["FUNC"], float(theirs["TAU"]))
    if settings.model.options.get("first_loss"):  # One weight serves both stages.
        assert settings.model.options["first_loss_weight"] == float(theirs["REG_WEIGHT"])
    if theirs["own"] == "True":
        assert loss.name == theirs["loss"]
        ours = augment.rotate_probability > 0, augment.grey_probability > 0, augment.flip == "both"
        assert [*map(str, ours)] == [theirs[k] for k in ("IMG_ROTATE", "RGB2GRAY", "VERTICAL_FLIP")]


def test_dota_has_its_authors_threshold_for_each_class():
    # From tools/test_dota_base.py. The classes that it gives 0.3 need no entry.
    theirs = {"roundabout": 0.1, "swimming-pool": 0.1, "storage-tank": 0.2, "small-vehicle": 0.2}
    theirs |= {"ship": 0.2, "large-vehicle": 0.1, "helicopter": 0.2, "harbor": 0.0001}
    theirs |= {"bridge": 0.0001, "container-crane": 0.05, "helipad": 0.1}
    assert class_thresholds(resolved("kld/dota/r3det-kld")[0].model.class_nms) == theirs


@pytest.mark.parametrize(
    ("row", "overrides", "devices", "expected"),
    [
        ("retinanet-kld", "train.batch_size=2", 1, (2, 2e-3, 65_000, 1250)),
        ("retinanet-kld", "train.batch_size=16", 1, (16, 4e-3, 8125, 500)),
        ("r3det-kld", "", 2, (4, 4e-3 / 3, 65_000, 3750)),
        ("r3det-kld", "", 64, (64, 4e-3, 4063, 500)),
        ("r3det-kld", "train.batch_size=6 train.images=3600", 1, (6, 2e-3, 600, 300)),
        ("r3det-kld", "train.batch_size=8 train.rate_per_image=true", 1, (8, 8e-3, 32_500, 1875)),
    ],
)
def test_a_larger_batch_keeps_the_images_and_caps_the_rate(row, overrides, devices, expected):
    train = resolved(f"kld/hrsc2016/{row}", *overrides.split(), devices=devices)[0].train
    ours = train.batch_size, train.learning_rate, train.steps, train.warmup * train.steps
    assert ours == pytest.approx(expected)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.image_size=256", "data.short_side is 512, more than"),
        ("data.resize=tile", "data.short_side stretches whole images"),
        ("data.tile_size=8", "at least 128"),
        ("model.class_nms=ship", r"model\.class_nms \(CLASS:IOU\) for ship needs a number"),
        ("model.class_nms=ship:2", "from 0 to 1"),
    ],
)
def test_settings_that_do_not_fit_a_row_are_refused(setting, message):
    with pytest.raises(InputError, match=message):
        resolved("kld/hrsc2016/retinanet-kld", setting)
