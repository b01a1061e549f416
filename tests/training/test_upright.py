"""data.angles=learn, from the settings that it chooses to the labels that its model makes."""

import copy
import dataclasses
import functools

import jax
import numpy as np
import pytest
import shapely

import rotdet
from rotdet import InputError, geometry
from rotdet.data.synthetic import write_scenes
from rotdet.inference.upright import as_labelled
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in
from rotdet.settings.resolving import resolve
from rotdet.training import planning
from rotdet.training.validation import Validation
from tests.support import SMALLEST, detections, polygon_iou, rectangle, sample

LEARN = "data.angles=learn"


def made_upright(one, rows=slice(None)):
    corners = one.corners.copy()
    for own in corners[rows]:
        own[:] = rectangle(*shapely.Polygon(own).bounds)
    return dataclasses.replace(one, objects=one.objects.replace(corners=corners))


def upright_copy(scenes, split, out, rows=slice(None)):
    dataset = rotdet.read_dataset(scenes)
    splits = {split: [made_upright(one, rows) for one in dataset.split(split)]}
    return rotdet.convert(dataclasses.replace(dataset, splits=splits, lists={}), "dota", out).path


def ships(angles):
    boxes = np.array([[400, 400, 160, 25, angle] for angle in angles])
    return [dataclasses.replace(sample(c), size=(1000, 800)) for c in geometry.to_corners(boxes)]


def resolved(samples, *settings, config="default"):
    return resolve(asked_in(rotdet.load_config(config, settings)), samples, Hardware())[0]


def test_upright_labels_get_about_the_scale_of_rotated_ones_and_are_always_turned():
    rotated = ships(np.linspace(0, np.pi, 100))
    upright = [made_upright(one) for one in rotated]
    usual, learning = resolved(rotated), resolved(upright, LEARN)
    assert resolved(upright).data.image_size < 0.6 * usual.data.image_size
    assert learning.data.image_size == pytest.approx(usual.data.image_size, rel=0.2)
    assert (learning.augment.rotate_probability, learning.augment.plain_finish) == (1, 0)
    assert resolved(upright, LEARN, "augment.plain_finish=0.1").augment.plain_finish == 0.1
    text = resolved([made_upright(one) for one in ships(np.linspace(-0.2, 0.2, 50))], LEARN)
    assert (text.augment.flip, text.augment.rotate_degrees) == ("none", 45)


@pytest.mark.parametrize(
    ("config", "setting", "message"),
    [
        ("retinanet", "seed=0", "for the default detector, not retinanet"),
        ("default", "model.heading=true", "Set only one"),
        ("default", "augment.rotate_probability=0", "off their axes"),
        ("default", "augment.rotate_step=90", "off their axes"),
    ],
)
def test_what_cannot_learn_angles_is_refused(config, setting, message):
    with pytest.raises(InputError, match=message):
        resolved(ships([0, 0]), LEARN, setting, config=config)


def test_only_detections_on_upright_labels_are_scored_by_the_boxes_around_them():
    corners = geometry.to_corners(np.array([[50, 50, 60, 10, 0.7], [70, 80, 60, 10, -0.7]]))
    labelled = made_upright(sample(corners), slice(1))
    labelled.objects.upright[0] = True
    scored = as_labelled(detections(corners, [0.9, 0.8]), labelled)
    assert scored.corners == pytest.approx(labelled.corners)


def test_a_good_model_validates_and_scores_well_on_upright_labels(trained, detector, tmp_path):
    dataset = rotdet.read_dataset(upright_copy(trained / "scenes", "val", tmp_path / "upright"))
    samples = dataset.with_classes(detector.classes).samples

    def ap75(angles):
        settings = detector.run.settings.changed({"data.angles": angles})
        model = copy.copy(detector)
        model.run = dataclasses.replace(detector.run, settings=settings)
        score = Validation(model.run, samples, "area")(detector.variables).scores["AP75"]
        report = rotdet.evaluate(dataset, model, split="val", protocol="area")
        assert report.scores["75"] == pytest.approx(score, abs=0.01)
        return score

    assert ap75("learn") > 0.5 > 0.25 > ap75("given")


def test_convert_rotates_upright_labels_one_for_one(trained, tmp_path, cli):
    data = upright_copy(trained / "scenes", "test", tmp_path / "upright", slice(1, None))
    empty = data / "test/labelTxt/test0000.txt"  # A label that no box fits.
    empty.write_text(f"{empty.read_text()}0 0 128 0 128 1 0 1 boat 1\n")
    status, _, said = cli(
        "convert", data, "--rotate-with", trained, "--to=coco", "--out", tmp_path / "made"
    )
    assert status == 0 and f"such as 1 in {empty}" in said
    given, made = (rotdet.read_dataset(path) for path in (data, tmp_path / "made"))
    true, overlaps = rotdet.read_dataset(trained / "scenes").split("test"), []
    for before, after, truth in zip(given.samples, made.samples, true, strict=True):
        assert np.array_equal(before.labels, after.labels)
        assert np.array_equal(before.ignore, after.ignore)
        assert after.corners[0] == pytest.approx(before.corners[0], abs=0.01)
        bounds = (geometry.bounds(one.corners) for one in (before, after))
        assert next(bounds) == pytest.approx(next(bounds), abs=0.02)
        pairs = (shapely.polygons(one.corners[1 : len(truth.corners)]) for one in (after, truth))
        overlaps += map(polygon_iou, *pairs)
    assert np.mean(overlaps) > 0.85
    assert made.samples[0].objects.upright[-1]
    with pytest.raises(InputError, match="has no upright labels"):
        rotdet.rotate_labels(write_scenes(tmp_path / "rotated", {"train": 1}), trained)


def test_round_classes_keep_their_labels_in_training_and_in_conversion(trained, detector, tmp_path):
    data = upright_copy(trained / "scenes", "val", tmp_path / "upright")
    settings = [f"data.path={data}", "data.train_split=val", LEARN, "augment.keep_upright=Court"]
    asked, dataset = planning.read_data(asked_in(rotdet.load_config("default", settings)))
    run, court = planning.plan_run(asked, dataset, Hardware()), dataset.classes.index("court")
    for one in planning.split_data(run, dataset).train:
        assert np.array_equal(one.objects.upright, one.labels != court)
    model = copy.copy(detector)
    changed = detector.run.settings.changed({"augment.keep_upright": "Court"})
    model.run = dataclasses.replace(detector.run, settings=changed)
    given, made = (d.samples[0] for d in (dataset, rotdet.rotate_labels(dataset, model)))
    same = (given.corners == made.corners).all(axis=(1, 2))
    assert same.any() and np.array_equal(same, given.labels == court)


def test_the_loss_tells_upright_labels_from_rotated_ones_in_the_same_files(
    scenes, tmp_path, unoptimised
):
    data = upright_copy(scenes, "train", tmp_path / "mixed", slice(1, None))
    settings = [f"data.path={data}", *SMALLEST, "model.backbone=tiny", "model.second_look=0", LEARN]
    detector = rotdet.build_detector(rotdet.load_config("default", settings))
    batch = jax.device_get(next(detector.batches()))
    assert 0.5 < batch["upright"][batch["present"]].mean() < 1
    assert (np.abs(np.sin(2 * batch["boxes"][batch["upright"], 4])) > 0.1).mean() > 0.5
    loss = functools.partial(jax.jit(detector.loss), *detector.init())
    as_rotated = batch | {"upright": np.zeros_like(batch["upright"])}
    assert 0 < loss(batch)[1][0]["box_loss"] < loss(as_rotated)[1][0]["box_loss"]
