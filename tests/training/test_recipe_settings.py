"""What each setting of the authors' recipes does to batches, losses, updates and detections."""

import dataclasses
import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

import rotdet
from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.detectors.assignment import BACKGROUND, assign
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.own_loss import make_regression
from rotdet.detectors.r3det import _best_boxes
from rotdet.images.tiling import Sizing
from rotdet.inference import views
from rotdet.labels.formats import dota
from rotdet.models.fpn import FPN
from rotdet.pipeline.augment import Augmentation, random_crop
from rotdet.pipeline.builder import Storage
from tests.inference.painted import cell_detector, painted
from tests.support import built, rectangle, sample, write_tree

RNG = np.random.default_rng(0)
ANCHORS = np.array([[[20, 20, 16, 8, 0], [24, 20, 16, 8, 0], [60, 60, 16, 8, 0]]] * 2, np.float32)


def head(outputs):
    """Two images, with one positive anchor and with three."""
    logits = jnp.arange(6.0).reshape(2, 3, 1) / 3 - 1
    return HeadOutput(logits, outputs, ANCHORS, make_regression("kld"), lambda _, own: own["match"])


@pytest.mark.parametrize(
    ("settings", "class_shares", "box_shares"),
    [
        ("", (1 / 4, 1 / 4), (1 / 4, 1 / 4)),
        ("train.normalise=image", (1 / 2, 1 / 6), (1 / 2, 1 / 6)),
        ("train.normalise=image train.sum_boxes=true", (1 / 2, 1 / 6), (1 / 2, 1 / 2)),
    ],
)
def test_the_losses_are_divided_by_the_batchs_or_each_images_positives(
    settings, class_shares, box_shares
):
    output, match = head(jnp.full((2, 3, 5), 0.1)), np.array([[0, -1, -1], [0, 0, 0]])
    batch = {"image": np.zeros(2), "boxes": ANCHORS[:, :1], "labels": np.zeros((2, 1), int)}
    detector = built("demo", *settings.split())[0]
    detector.network = types.SimpleNamespace(apply=lambda *_, **__: ([output], {}))
    parts = jax.jit(lambda batch: detector.loss({}, {}, batch)[1][0])(batch | {"match": match})
    score = 1 / (1 + np.exp(-np.asarray(output.logits[..., 0])))
    focal = np.where(
        match >= 0, -0.25 * (1 - score) ** 2 * np.log(score), -0.75 * score**2 * np.log(1 - score)
    )
    assert parts["class_loss"] == pytest.approx(focal.sum(1) @ class_shares, rel=1e-4)
    boxes = np.asarray(jax.jit(output.box_losses)(batch, match))
    assert parts["box_loss"] == pytest.approx(boxes.sum(1) @ box_shares, rel=1e-4)


@pytest.mark.parametrize("joint", [False, True])
def test_a_refinements_loss_reaches_the_first_boxes_only_if_they_are_joint(joint):
    def second_loss(outputs):
        anchors = _best_boxes(head(outputs), 3, joint)
        second = dataclasses.replace(head(0 * ANCHORS), anchors=anchors)
        return second.box_losses({"boxes": ANCHORS[:, :1]}, np.array([[0, -1, -1]] * 2)).sum()

    gradient = jax.jit(jax.grad(second_loss))(jnp.full((2, 3, 5), 0.1))
    assert np.isfinite(gradient).all() and not gradient[:, 1:].any()
    assert (gradient[:, 0, 0] > 0).all() if joint else not gradient.any()


def test_each_tensor_is_clipped_alone():
    settings = "train.optimiser=sgd train.clip_each=true train.clip_norm=10"
    optimiser = built("demo", *settings.split())[1]
    gradients = {"params/a/b": np.array([30.0, 40]), "params/a/c": np.array([3.0, 4])}
    gradients["params/a/d"] = np.zeros(2)
    updates, _ = optimiser.update(gradients, optimiser.init(gradients), gradients)
    np.testing.assert_allclose(list(updates.values()), [[-6, -8], [-3, -4], [0, 0]], rtol=1e-6)


def test_without_forced_matches_a_speck_gets_no_anchor():
    speck = np.array([[60, 60, 2, 2, 0]], np.float32), np.array([True]), np.array([False])
    for forced, last in ((True, 0), (False, BACKGROUND)):
        match = assign(ANCHORS[0], *speck, horizontal=True, forced=forced)
        assert match.tolist() == [BACKGROUND, BACKGROUND, last]


def test_the_blended_pyramid_averages_a_level_with_the_interpolated_one_above():
    fine, coarse = RNG.normal(size=(1, 5, 6, 1)), RNG.normal(size=(1, 3, 3, 1))
    one = {"kernel": np.ones((1, 1, 1, 1)), "bias": np.zeros(1)}
    same = one | {"kernel": np.pad(one["kernel"], [(1, 1), (1, 1), (0, 0), (0, 0)])}
    variables = {"params": {"lateral2": one, "lateral3": one, "output2": same}}
    (ours,) = jax.jit(FPN(1, (2,), blended=True).apply)(variables, [fine, coarse])
    places = np.indices((5, 6)) / 2
    above = scipy.ndimage.map_coordinates(coarse[0, ..., 0], places, order=1, mode="nearest")
    np.testing.assert_allclose(ours[0, ..., 0], (fine[0, ..., 0] + above) / 2, atol=1e-5)


def turned_crops(**settings):
    corners = np.array([rectangle(0, 0, 64, 64)], float)
    example = {"image": np.full((64, 64, 3), 255, np.uint8), **Objects(corners).arrays()}
    turning = Augmentation(rotate_probability=1, rotate_degrees=40, **settings)
    return np.array([random_crop(example, RNG, 64, turning)["corners"][0] for _ in range(20)])


def test_some_classes_are_never_turned_and_a_turned_image_may_shrink_to_fit():
    assert np.abs(turned_crops(keep_upright=[0]) - rectangle(0, 0, 64, 64)).max() < 1e-9
    assert geometry.bounds(turned_crops(keep_upright=[1])).min() < -5
    shrunk = turned_crops(shrink_turned=True)
    np.testing.assert_allclose(geometry.bounds(shrunk), [[0, 0, 64, 64]] * 20, atol=1)
    assert np.abs(geometry.signed_area(shrunk)).min() < 0.7 * 64**2


def test_empty_crops_are_dropped_and_difficult_objects_learned_on_request(tmp_path):
    objects = sample(
        [rectangle(20, 20, 50, 30), rectangle(900, 20, 930, 30)], [0, 1], [False, True]
    )
    write_tree(tmp_path, {"a.png": (2000, 64), "a.txt": dota.label_text(objects, "ab")})

    def targets(*settings):
        common = [f"data.path={tmp_path}", "data.resize=tile", "train.batch_size=32"]
        batches = rotdet.build_detector(rotdet.load_config("demo", [*common, *settings])).batches()
        batch = jax.device_get(next(batches))
        batches.close()
        counted = batch["present"] & ~batch["ignore"]
        return counted.any(axis=1).all(), set(batch["labels"][counted].tolist())

    assert targets() == (False, {0})
    assert targets("data.skip_empty=true") == (True, {0})
    assert targets("data.skip_empty=true", "data.learn_ignored=true") == (True, {0, 1})


@pytest.mark.parametrize(
    ("size", "sides", "expected"),
    [
        ((1200, 800), (512, 512), (512, 512)),
        ((1280, 720), (800, 1000), (1000, 800)),
        ((720, 1280), (800, 1000), (800, 1000)),
        ((1200, 1000), (800, 1500), (960, 800)),
    ],
)
def test_training_and_prediction_stretch_an_image_alike(size, sides, expected):
    sizing = Sizing(sides[1], 1.0, (600, 1300), 50, short_side=sides[0])
    ship = geometry.to_corners(np.array([[400.0, 400, 300, 6, 0.7]]))
    ((tile, seen),) = Storage(sizing).pieces(dataclasses.replace(sample(ship), size=size))
    (view,) = views.plan_views(sizing, size, [1], False)
    assert tile.size == view.tile.size == expected
    # A perfect network gives the box around the stretched label, and that comes back a rectangle.
    found = views.to_image(view, geometry.from_points(seen.corners), np.ones(1), np.zeros(1, int))
    assert geometry.quad_iou(found.corners, ship) > 0.97
    first, second = np.diff(found.corners[0, :3], axis=0)
    assert abs(first @ second) < 1e-6


def test_no_view_is_larger_than_the_tile_size():
    sizing = Sizing(800, 4 / 3, (), 620, side_range=(400, 6000), tile_size=800)
    for size in ((900, 500), (4000, 3000)):
        sides = [
            *itertools.chain(*(v.tile.size for v in views.plan_views(sizing, size, [1], False)))
        ]
        assert 600 < max(sides) <= 800


def test_each_class_has_its_own_nms_threshold():
    pair = [rectangle(0, 0, 10, 10), rectangle(8, 0, 18, 10)]  # Their IoU is 1/9.
    labels, cut = np.array([0, 0, 1, 1]), np.zeros(4, bool)
    part = views.Placed(np.array(pair * 2, float), np.array([0.9, 0.8, 0.7, 0.6]), labels, cut)
    run = built("demo", "model.class_nms=Court:0.1,harbor:0")[0].run
    assert views.merge([part], 0.3, False, run.class_nms).labels.tolist() == [0, 0, 1]
    with pytest.raises(rotdet.InputError, match=r"model\.class_nms.*--no-nms"):
        rotdet.export(rotdet.Detector(run, {"unused": np.zeros(1)}), "never.onnx")

    # At two scales, each white cell is found once and then four times, overlapping it.
    detector, image = cell_detector(), painted(1, 128, 128)
    usual = len(detector(image, scale=1, scales=(1, 2)))
    detector.run.class_nms = {0: 0.0}
    assert len(detector(image, scale=1, scales=(1, 2))) < usual
    assert len(detector(image, scale=1, scales=(1, 2), nms_iou=0.3)) == usual
