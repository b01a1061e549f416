import jax
import jax.numpy as jnp
import numpy as np
import pytest
from shapely import Polygon, affinity

from rotdet import InputError, geometry
from rotdet.detectors.assignment import BACKGROUND, IGNORED, Predicted
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.own_loss import make_regression
from rotdet.detectors.second_look import SecondLook, assign_to_nearest, corrected, grid_on
from tests.support import built

BOX = np.array([50.0, 40, 40, 10, 0.5])


def test_corrections_are_in_the_boxs_own_frame():
    upright = affinity.translate(Polygon.from_bounds(-40, -2.5, 40, 2.5), 50 + 10, 40 - 5)
    expected = affinity.rotate(upright, 0.5, (50, 40), use_radians=True)
    box = corrected(np.array([0.25, -0.5, np.log(2), -np.log(2), 0]), BOX)
    assert Polygon(np.array(geometry.to_corners(box))).hausdorff_distance(expected) < 1e-4
    # A turn of 1 moves the box's ends sideways by about its width.
    assert corrected(np.array([0, 0, 0, 0, 1.0]), BOX)[4] == pytest.approx(0.5 + 10 / 20)


def test_the_grid_turns_with_the_box_and_reaches_beyond_it():
    area = affinity.rotate(Polygon.from_bounds(23, 30, 77, 50), 0.5, use_radians=True)
    assert Polygon(np.array(grid_on(BOX))).convex_hull.hausdorff_distance(area) < 1e-4


def test_a_box_learns_the_object_that_it_overlaps_most():
    def at(*centres):
        return jnp.array([[x, 0, 20, 10, 0.0] for x in centres])

    objects = {"boxes": at(0, 10, 100, 200), "present": jnp.array([1, 1, 1, 0], bool)}
    objects["ignore"] = jnp.array([0, 0, 1, 0], bool)
    # The IoU at an offset d is (20 - d) / (20 + d): 0.38 at 9, 0.25 at 12, and 0.03 at 19.
    boxes = at(4, 6, -9, -12, 112, 119, 200)
    match = assign_to_nearest(Predicted(boxes, boxes, None, None), objects)
    assert match.tolist() == [0, 1, 0, BACKGROUND, IGNORED, BACKGROUND, BACKGROUND]


def test_in_a_crowd_the_objects_without_a_second_look_keep_their_first():
    y, x = 4 + 8 * np.indices((8, 8)).reshape(2, -1)
    boxes = np.float32(np.c_[x, y, np.tile([6, 3, 0.2], (64, 1))])[None]
    logits = np.float32(np.random.default_rng(0).permutation(64) / 16)[None, :, None]
    first = HeadOutput(logits, jnp.zeros((1, 64, 5)), boxes, make_regression("kld"), None)
    look, given = SecondLook(8, 1, 8), (jnp.ones((1, 64, 4)), jnp.ones((1, 8, 8, 4)), None)

    @jax.jit
    def detect():
        variables = look.init(jax.random.key(0), first, *given)
        # Every second look raises the logit by 1, and makes the box longer by a tenth.
        variables["params"]["output"]["bias"] = jnp.array([1, 0, 0, 10 * np.log(1.1), 0, 0])
        return look.apply(variables, first, *given).detect(256, 0.1, 0.3)

    shapes, scores, _, kept = (np.asarray(part[0]) for part in detect())
    order, looked = np.argsort(-logits.ravel()), np.arange(64) < 2 * 2 + 9
    expected = boxes[0, order] + np.outer(looked, [0, 0, 0.6, 0, 0])
    np.testing.assert_allclose(shapes[kept], expected, atol=1e-4)
    np.testing.assert_allclose(scores[kept], jax.nn.sigmoid(logits.ravel()[order] + looked), 1e-5)


def test_a_loss_on_corners_keeps_its_quadrilaterals():
    assert built("default", "loss.name=ril")[0].settings.model.options["second_look"] == 0
    assert built("default", "loss.name=csl")[0].settings.model.options["second_look"] > 0
    with pytest.raises(InputError, match="a loss on boxes rather than on corners"):
        built("default", "loss.name=ril", "model.second_look=64")
