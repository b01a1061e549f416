import copy
import dataclasses
import functools
import json
import zipfile

import numpy as np
import pytest
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

import rotdet
from rotdet import InputError, geometry, load_config, losses
from rotdet.data.synthetic import write_scenes
from rotdet.settings.asked import without_code
from rotdet.settings.functions import saved_name
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in
from rotdet.settings.resolving import resolve
from rotdet.settings.schema import OPTIONS, SHORTHANDS
from tests.support import ROOT, sample

T4, H100 = Hardware("gpu", 1, "7.5", 11.1), Hardware("gpu", 1, "9.0", 59.4)


def ships(count):
    """Images of SSDD's usual size, each with two ships."""
    corners = geometry.to_corners(np.array([[99.0, 99, 60, 20, 0.3], [300, 200, 60, 20, -1.2]]))
    return [dataclasses.replace(sample(corners), size=(500, 350))] * count


def resolved(config="default", *overrides, initial=None, hardware=None, images=928):
    config = config if isinstance(config, ConfigDict) else load_config(config, overrides)
    if initial:
        config.train.init = "earlier"
    return resolve(asked_in(config), ships(images), hardware or Hardware(), initial)[0]


def test_the_papers_detectors_resolve_as_in_version_0_2_1(tmp_path):
    saved = json.loads(zipfile.ZipFile(ROOT / "tests/stored/settings.zip").read("settings.json"))
    samples = rotdet.read_dataset(write_scenes(tmp_path, {"train": 6, "val": 2})).split("train")
    # The published rows now follow their authors, and `default` follows the measurements.
    saved = {k: v for k, v in saved.items() if "/" not in k and k.split()[0] != "default"}
    assert len(saved) >= 5
    for command, before in saved.items():
        name, *overrides = command.split()
        settings, _ = resolve(asked_in(load_config(name, overrides)), samples, Hardware())
        now = without_code(settings.values())
        assert None not in now.values()
        # Those options of a loss were saved even where they did nothing.
        idle = {"loss.box_code", "loss.square_weight", "loss.iou_weight"} - now.keys()
        expected = {
            k: v for k, v in before.items() if v is not None and k not in {*idle, *SHORTHANDS}
        }
        assert {key: now[key] for key in expected} == expected, command


def test_a_size_and_its_backbone_are_one_network():
    assert resolved("default", "model.size=nano") == resolved("default", "model.backbone=light")
    assert resolved("retinanet", "model.size=small").model.backbone == "mobilenetv4"


def test_what_the_user_sets_beats_the_initial_model_and_changes_nothing_else():
    gwd = resolved("demo", "loss.name=gwd", "loss.tau=3", "loss.weight=7")
    assert resolved(initial=gwd).loss == gwd.loss and resolved(initial=gwd).model == gwd.model
    loss = resolved("default", "loss.name=kld", initial=gwd).loss
    assert (loss.name, loss.weight, loss.options["tau"]) == ("kld", 5.5, 1)
    assert (loss.options["box_code"], loss.options["iou_weight"]) == ("vectors", 0)
    loss = resolved("default", "loss.weight=2", initial=resolved("rsdet")).loss
    assert (loss.name, loss.weight) == ("modulated_quad", 2)
    # A value that is set counts even if it is the default, and in a copy of the config too.
    config = load_config()
    config.model.nms_iou = 0.3
    assert resolved(copy.deepcopy(config), initial=gwd).model.nms_iou == 0.3 != gwd.model.nms_iou


def test_a_first_loss_takes_its_own_weight_with_it():
    initial = resolved("r3det", "model.first_loss=gwd")
    options = resolved("default", "model.first_loss=kld", initial=initial).model.options
    assert (initial.model.options["first_loss_weight"], options["first_loss_weight"]) == (2, 5.5)


def powered(prediction, target, power=2, *, beta="soft"):
    return losses.kl_divergence(target, prediction) ** power


def with_function(function, *overrides):
    config = load_config("default", overrides)
    config.loss.function = function
    return resolved(config).loss


def test_a_loss_of_ones_own_takes_options_and_the_configs_extra_terms():
    loss = with_function(powered, "loss.power=0.5")
    extras = {"box_code": "vectors", "square_weight": 1, "iou_weight": 1}
    assert (loss.name, loss.options) == ("powered", {"power": 0.5, "beta": "soft", **extras})
    assert with_function(functools.partial(powered, power=3)).options["power"] == 3
    with pytest.raises(InputError, match=r"Did you mean 'loss\.power'"):
        with_function(powered, "loss.powr=1")
    with pytest.raises(InputError, match=r"loss\.power needs a number"):
        with_function(powered, "loss.power=high")


def test_functions_that_differ_only_in_a_value_have_different_names(monkeypatch):
    def closed_over(power):
        return lambda prediction, target: powered(prediction, target, power)

    class Callable:
        def __init__(self, power):
            self.power = power

        def __call__(self, prediction, target):
            return powered(prediction, target, self.power)

    for make in (closed_over, Callable, lambda power: functools.partial(powered, power=power)):
        assert saved_name(make(1)) == saved_name(make(1)) != saved_name(make(0.5))
    before = saved_name(closed_over(1))
    monkeypatch.setitem(globals(), "powered", ships)
    assert saved_name(closed_over(1)) != before


def test_a_config_files_options_yield_to_a_loss_that_is_named_later():
    assert resolved("demo", "loss.name=smooth_l1").loss.options.keys() == {"beta", "convention"}
    assert resolved("demo", "loss.name=gwd").loss.options["square_weight"] == 1


def test_a_config_written_out_in_full_still_works():
    config = ConfigDict()
    config.model = dict(name="r3det", backbone="resnet18", size=placeholder(str), refinements=2)
    config.loss = dict(name="csl", square_weight=0.0, box_code="deltas", tau=placeholder(float))
    settings = resolved(config.lock())
    assert (settings.model.options["refinements"], settings.loss.options["bins"]) == (2, 18)
    assert (settings.augment.flip, settings.model.nms_iou) == ("both", 0.1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("augment.brightness=-1", "it must be from 0"),
        ("augment.rotate_degrees=-5", "it must be from 0"),
        ("augment.zoom=2,1", "give a range"),
        ("augment.flip=up", "Choose from: none"),
        ("model.anchor_ratios=", "give at least one"),
        ("model.dtype=int8", "Choose from: float32"),
        ("model.assignment=best", "Choose from: overlap, dynamic"),
        ("model.refinements=2", "Unknown setting of anchor_free"),
        ("model.size=nano model.backbone=tiny", "both set"),
        ("data.bands=1.5", "needs a whole number"),
        ("data.bands=1,2", "one band or three"),
        ("data.validation_megapixels=-1", "at least 0"),
        ("train.learning_rate=1e999", "needs a number"),
        ("train.steps=true", "needs a whole number"),
        ("loss.name=smooth_l1 loss.iou_weight=9", "does not apply to smooth_l1"),
        ("loss.nmae=gwd", "Did you mean 'loss.name'"),
        ("loss.function=mine", "set in a config file"),
    ],
)
def test_a_wrong_value_is_refused_with_its_key(overrides, message):
    with pytest.raises(InputError, match=message) as error:
        resolved("default", *overrides.split())
    assert overrides.split()[-1].partition("=")[0] in str(error.value)


def test_a_class_that_the_data_lacks_is_refused_unless_a_published_row_names_it(scenes):
    path = f"data.path={scenes}"
    rotdet.build_detector(load_config("kld/dota/retinanet-kld", [path, "data.train_split=train"]))
    with pytest.raises(InputError, match=r"augment\.keep_colour 'nosuch'"):
        rotdet.build_detector(load_config("demo", [path, "augment.keep_colour=Boat,nosuch"]))


@pytest.mark.parametrize(
    ("hardware", "images", "expected"),
    [
        (Hardware(), 928, ("mobilenetv4", "float32", 8, 0.2 / 64, 5000)),
        (T4, 928, ("mobilenetv4", "float32", 8, 0.2 / 64, 4200)),
        (Hardware("gpu", 1, "8.9", 16.5), 928, ("convnext_short", "bfloat16", 8, 0.2 / 96, 4200)),
        (H100, 928, ("convnext_tiny", "bfloat16", 8, 0.2 / 128, 4200)),
        (H100._replace(devices=8), 928, ("convnext_tiny", "bfloat16", 32, 0.4 / 128, 1000)),
        (H100._replace(devices=8), 20_000, ("convnext_tiny", "bfloat16", 64, 0.5657 / 128, 11_200)),
        # A v4-32 has 16 chips, and each is one device.
        (Hardware("tpu", 16), 928, ("convnext_tiny", "bfloat16", 32, 0.4 / 128, 1000)),
        (Hardware("tpu", 16), 20_000, ("convnext_tiny", "bfloat16", 128, 0.8 / 128, 5600)),
        (Hardware("tpu", 128), 928, ("convnext_tiny", "bfloat16", 128, 0.8 / 128, 300)),
    ],
)
def test_the_hardware_chooses_model_precision_batch_rate_and_length(hardware, images, expected):
    settings = resolved(hardware=hardware, images=images)
    model, train = settings.model, settings.train
    rate = pytest.approx(train.learning_rate, rel=1e-3)
    assert (model.backbone, model.dtype, train.batch_size, rate, train.steps) == expected


@pytest.mark.parametrize(
    ("hardware", "minutes", "backbone"),
    [
        (Hardware(), 60, "mobilenetv4"),
        (Hardware(), 180, "convnext_short"),
        (T4, 30, "convnext_short"),
        (H100, 1, "mobilenetv4"),
        (H100, 3, "convnext_short"),
        (H100, 5, "convnext_tiny"),
    ],
)
def test_the_time_allowed_chooses_the_size_too(hardware, minutes, backbone):
    settings = resolved("default", f"train.minutes={minutes}", hardware=hardware)
    assert settings.model.backbone == backbone


def test_the_manual_names_every_setting():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert not [key for key in OPTIONS if f"{key.rpartition('.')[2]}`" not in pages]
