"""A front's way from a label, through augmentation and the network, to detections and crops."""

import dataclasses

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rotdet
from rotdet import Detections, InputError, geometry
from rotdet.data.objects import Objects
from rotdet.data.synthetic import make_scene
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.own_loss import make_regression
from rotdet.evaluation.diagnostics import diagnose
from rotdet.evaluation.protocols import score
from rotdet.images.tiling import Sizing, objects_in, plan_tiles
from rotdet.inference import views
from rotdet.inference.video import VIDEO_FORMATS
from rotdet.pipeline.augment import Augmentation, random_crop
from rotdet.pipeline.padding import stack_examples
from rotdet.plots.drawing import draw_detections
from rotdet.settings.building import abstract_variables
from tests.inference.painted import CellFinder, cell_detector, painted
from tests.support import SMALLEST, built, first_edges, pointing, sample

DEGREES = st.floats(-180, 180)
SHAPES = st.sampled_from([(36, 12), (12, 36), (20, 20)])  # A ship, a word and a square.
AUGMENTATIONS = {
    "mirror": {"flip": "horizontal"},
    "flips": {"flip": "both"},
    "turns": {"rotate_probability": 1},
    "steps": {"rotate_probability": 1, "rotate_step": 90, "shrink_turned": True},
    "zoom": {"zoom": (0.7, 1.4)},
    "overhang": {"overhang": 0.3},
    "all": {"flip": "both", "rotate_probability": 0.5, "zoom": (0.8, 1.25), "brightness": 0.2},
}


def gap(a, b):
    return np.abs((np.subtract(a, b) + 180) % 360 - 180)


def slope(degrees, size=96):
    """An image that gets brighter in one direction, so that any part of it shows that."""
    y, x = np.indices((size, size)) - size / 2
    ramp = 110 + 1.3 * (x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees)))
    return ramp.round().astype(np.uint8)[..., None].repeat(3, axis=2)


def uphill(image):
    inside = cv2.erode(np.uint8(image[..., 0] > 0), np.ones((7, 7)), borderValue=0) > 0
    down, across = np.gradient(image[..., 0].astype(float))
    return np.degrees(np.arctan2(down[inside].mean(), across[inside].mean()))


def found_at(corners, has_fronts=True):
    count = len(corners)
    return Detections(corners, np.ones(count), np.zeros(count, int), ("a",), has_fronts)


@pytest.mark.parametrize("name", AUGMENTATIONS)
@settings(max_examples=25)
@given(DEGREES, SHAPES, st.sampled_from([28, 64]), st.integers(0, 999))
def test_each_augmentation_moves_the_front_with_the_pixels(name, degrees, shape, side, seed):
    objects = Objects(pointing([degrees], *shape, [(48, 48)]))
    example, rng = {"image": slope(degrees), **objects.arrays()}, np.random.default_rng(seed)
    crop = random_crop(example, rng, side, Augmentation(**AUGMENTATIONS[name], skip_empty=True))
    assert geometry.signed_area(crop["corners"]) > 0
    assert gap(first_edges(crop["corners"]), uphill(crop["image"])) < 3
    assert gap(np.degrees(geometry.headings(crop["corners"])), uphill(crop["image"])) < 3


@given(DEGREES, SHAPES, st.floats(30, 70))
def test_tiles_keep_the_front_of_an_object_that_they_cut(degrees, shape, place):
    whole = sample(pointing([degrees], *shape, [(place, 50)]))
    for tile in plan_tiles((100, 100), 2.0, 120, 30):
        assert (gap(first_edges(objects_in(tile, whole).corners), degrees) < 1e-6).all()


@given(DEGREES, SHAPES, st.booleans(), st.sampled_from([0, 60]))
def test_views_give_the_front_back_in_the_images_pixels(degrees, shape, mirrored, short_side):
    sizing, corners = (
        Sizing(128, 1, (64, 64), 9, short_side=short_side),
        pointing([degrees], *shape),
    )
    view = list(views.plan_views(sizing, (64, 32), [1], True))[mirrored]
    seen = (corners + np.array([32, 16])) * view.tile.scale
    seen = seen * [-1, 1] + [128, 0] if mirrored else seen
    boxes = geometry.facing(geometry.from_points(seen), np.radians(first_edges(seen)))
    placed = views.to_image(view, boxes, np.ones(1), np.zeros(1, int), fronts=True)
    assert gap(first_edges(placed.corners), degrees) < (5 if short_side else 1e-6)


def test_a_head_learns_each_front_however_its_boxes_are_written():
    degrees = np.arange(-170, 180, 30.0)
    corners = np.concatenate([pointing(degrees, *shape) for shape in [(9, 3), (3, 9), (5, 5)]])
    objects, wanted = Objects(corners, has_front=np.arange(36) > 0), np.tile(degrees, 3)
    batch = stack_examples([{"image": np.zeros(1), **objects.arrays()}], 36)
    boxes, rows = batch["boxes"], np.arange(36)
    fields = jnp.zeros((1, 36, 1)), 0 * boxes, boxes, make_regression("smooth_l1"), lambda *_: rows

    @jax.jit
    def one_step():
        def loss(codes):
            return HeadOutput(*fields, fronts=codes).loss_sums(batch)["class"]

        codes = -jax.grad(loss)(jnp.zeros((1, 36, 4)))
        return codes[0], HeadOutput(*fields, fronts=codes).shapes(rows[None], 0 * rows[None])[0]

    codes, found = map(np.array, one_step())
    assert not codes[0].any()
    np.testing.assert_allclose(geometry.to_corners(found)[1:], corners[1:], atol=1e-4)
    assert gap(np.degrees(np.arctan2(codes[:, 1], codes[:, 0])), wanted)[1:].max() < 0.01


def test_the_setting_adds_small_layers_and_changes_no_other():
    small = "model.backbone=light", *SMALLEST
    without, detector = (
        built("default", *small, f"model.heading={on}")[0] for on in ("false", "true")
    )
    plain, shapes = abstract_variables(without.network), abstract_variables(detector.network)
    added = {name.split("/")[1] for name in shapes.keys() - plain}
    assert added == {"head", "second_look", "close_look"} and plain.items() <= shapes.items()
    with pytest.raises(InputError, match=r"model\.heading needs"):
        built("default", "model.heading=true", "loss.name=ril")


class Pointer(CellFinder):
    """Every cell heads left, and so in the mirrored view right. Cells on the left score more."""

    def apply(self, variables, images):
        (head,) = super().apply(variables, images)
        fronts = jnp.broadcast_to(jnp.array([-1.0, 0, 1, 0]), (*head.logits.shape[:2], 4))
        logits = head.logits - head.anchors[..., :1] / 256
        return [dataclasses.replace(head, logits=logits, fronts=fronts)]


@pytest.fixture(scope="module")
def pointer():
    return cell_detector(network=Pointer(), heading=True)


def test_detections_have_headings_through_tiles_and_whatever_the_mirrored_view_says(pointer):
    for options in ({}, {"flip": True}):
        found = pointer(painted(32), scale=1, **options)
        assert len(found) == 32 and gap(np.degrees(found.headings), 180).max() < 1e-3
    assert "heading" in repr(found) and found[:3].headings.shape == (3,)
    frame = rotdet.images.video.Frame(0, 0.0, None)
    table = VIDEO_FORMATS["csv"].header(found) + VIDEO_FORMATS["csv"].text_of(frame, found[0])
    assert [row.split(",")[-1].lstrip("-") for row in table.split()] == ["heading", "180.0"]
    assert "3.1416" in VIDEO_FORMATS["json"].text_of(frame, found[0])
    assert dataclasses.replace(found, has_fronts=False).headings is None


def test_an_exported_file_gives_headings(pointer, tmp_path):
    session = onnxruntime.InferenceSession(rotdet.export(pointer, tmp_path / "a.onnx").path)
    corners, _, _, headings = session.run(None, {"image": painted(5)})
    assert len(corners) == 5 and gap(first_edges(corners), 180).max() < 1e-3
    assert gap(np.degrees(headings), 180).max() < 1e-3


def test_the_score_counts_matches_within_15_degrees_and_those_reversed():
    places = np.arange(6)[:, None] * (100, 0)
    labels = sample(pointing([170] * 6, 20, 20, places))
    labels.objects.has_front[5] = False
    found = found_at(pointing(170 + np.array([14, -16, 90, 180, 150, 0]), 20, 20, places))
    assert diagnose(score([labels], [found], ["a"])).overall.heading == (1 / 5, 2 / 5, 5)
    # Italic letters, or letters seen from the side, still stand on their line.
    slanted = sample([[(8, 0), (68, 0), (60, 10), (0, 10)]])
    found = found_at(pointing([-90], 10, 68, [(34, 5)]))
    assert diagnose(score([slanted], [found], ["a"])).overall.heading.within_15 == 1


@pytest.mark.parametrize("quarters", range(4))
def test_a_crop_is_the_very_pixels_with_the_front_at_the_top(quarters):
    word = np.random.default_rng(0).integers(1, 256, (6, 20, 3), np.uint8)
    image = np.rot90(np.pad(word, [(12, 12), (5, 5), (0, 0)]), quarters)
    found = found_at(pointing([-90 - 90 * quarters], 6, 20, [(15, 15)]))
    np.testing.assert_array_equal(found.crops(image)[0], word)
    np.testing.assert_array_equal(found.crops(image, margin=0.5)[0][3:-3, 3:-3], word)
    assert dataclasses.replace(found, has_fronts=False).crops(image)[0].shape == (6, 20, 3)


@given(DEGREES, st.sampled_from([None, 16, 64]))
def test_a_crop_at_any_angle_and_size_has_the_front_at_the_top(degrees, height):
    found = found_at(pointing([degrees] * 2, 32, 48, [(48, 48), (900, 0)]))
    crop, outside = found.crops(slope(degrees), height=height)
    assert crop.shape == outside.shape == (height or 32, (height or 32) * 3 // 2, 3)
    assert gap(uphill(crop), -90) < 2 and not outside.any()


@pytest.mark.parametrize("options", [{"margin": -1}, {"height": 0}, {"height": 1.5}])
def test_crops_refuse_impossible_sizes(options):
    with pytest.raises(InputError, match=next(iter(options))):
        found_at(pointing([0], 4, 4)).crops(slope(0), **options)


def test_pictures_have_an_arrow_beyond_the_front():
    image, corners = np.zeros((512, 512, 3), np.uint8), pointing([180], 100, 80, [(200, 200)])
    pictures = [np.asarray(draw_detections(image, found_at(corners, on))) for on in (False, True)]
    y, x = np.nonzero((pictures[0] != pictures[1]).any(axis=2))
    assert 130 < x.min() < x.max() < 151 and 190 < y.min() < y.max() < 210


def test_a_generated_rovers_mark_lies_towards_its_front():
    image, boxes, _ = make_scene(np.random.default_rng(0), 256, ["rover"], fronts=True)
    for quad in geometry.to_corners(boxes):
        ahead, behind = (
            image[*(quad.mean(axis=0) + edge.mean(axis=0))[::-1].astype(int) // 2, 2]
            for edge in (quad[:2], quad[2:])
        )
        assert ahead < 0.7 * behind
