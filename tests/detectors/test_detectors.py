import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely

from rotdet import InputError, geometry, losses
from rotdet.detectors.anchors import Anchors
from rotdet.detectors.assignment import BACKGROUND, IGNORED, assign, assign_by_overlap
from rotdet.detectors.box_codes import decode_vectors
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.loss_types import LOSSES
from rotdet.detectors.own_loss import make_regression
from rotdet.losses import angle_codes
from rotdet.pipeline.padding import stack_examples
from tests.support import polygon, polygon_iou, random_boxes, sample

ANCHORS = Anchors(2, 2, (0.5, 1, 2)).boxes([3, 4], [(8, 8), (4, 4)])


def match(boxes, ignore=None, horizontal=False):
    present = np.arange(len(boxes) + 3) < len(boxes)
    ignore = np.r_[np.zeros(len(boxes)) if ignore is None else ignore, [0] * 3].astype(bool)
    padded = jnp.asarray(np.r_[boxes, np.zeros((3, 5))])
    return np.array(
        assign(
            jnp.asarray(ANCHORS),
            padded,
            jnp.asarray(present),
            jnp.asarray(ignore),
            horizontal=horizontal,
        )
    )


def test_anchors_sit_on_cell_centres_and_keep_their_area():
    boxes = Anchors(4, 1, (4,), (-90, -45)).boxes([3], [(1, 2)])
    np.testing.assert_allclose(
        boxes[[0, 3]], [[4, 4, 64, 16, -np.pi / 2], [12, 4, 64, 16, -np.pi / 4]]
    )


@pytest.mark.parametrize("horizontal", [False, True])
def test_assignment_follows_the_thresholds(horizontal):
    boxes = random_boxes(np.random.default_rng(0), 5, 64, (12, 40))
    shapes = [shapely.envelope(polygon(box)) if horizontal else polygon(box) for box in boxes]
    ious = np.array(
        [[polygon_iou(polygon(anchor), shape) for shape in shapes] for anchor in ANCHORS]
    )
    best = ious.max(axis=1)
    expected = np.select([best >= 0.5, best >= 0.4], [ious.argmax(axis=1), IGNORED], BACKGROUND)
    found = match(boxes, horizontal=horizontal)
    differing = np.flatnonzero(found != expected)
    assert (expected >= 0).sum() > 5 and len(differing) <= len(boxes)
    np.testing.assert_allclose(
        ious[differing, found[differing]], ious.max(axis=0)[found[differing]], atol=1e-4
    )


def test_every_object_gets_an_anchor_of_its_own():
    specks = [[30 + i / 10, 30, 0.5, 0.2, 0] for i in range(20)]
    found = match([*specks, [32, 32, 500, 0.5, 0.7], [-9, 70, 0, 0, 0]])
    assert set(found[found >= 0]) == set(range(22))


def test_an_ignored_object_is_neither_target_nor_background():
    found = match([[20, 20, 40, 40, 0]], ignore=[1])
    inside = (np.abs(ANCHORS[:, :2] - 20) + ANCHORS[:, 2:4] / 2 <= 20).all(axis=1)
    assert (found < 0).all() and (found[inside] == IGNORED).all() and inside.any()
    assert (match(np.zeros((0, 5))) == BACKGROUND).all()


def padded_batch():
    boxes = [[20, 30, 30, 10, 0.4], [40, 20, 12, 12, -1.0], [50, 50, 1e-3, 0, 0]]
    image = {"image": np.zeros((64, 64, 3), np.uint8)}
    examples = [
        sample(geometry.to_corners(boxes)).objects.arrays() | image,
        sample([]).objects.arrays() | image,
    ]
    return stack_examples(examples, 8)


@pytest.mark.parametrize("name", LOSSES)
def test_losses_are_finite_on_padded_batches_from_wild_bfloat16_outputs(name):
    extras = {"square_weight": 1.0, "box_code": "vectors"}
    regression = make_regression(
        name, **{k: extras[k] for k in extras.keys() & LOSSES[name].options}
    )
    batch, rule = padded_batch(), functools.partial(assign_by_overlap, horizontal=True)
    anchors = np.stack([ANCHORS] * 2)

    @jax.jit
    @jax.value_and_grad
    def loss(heads):
        sums = HeadOutput(
            *(head.astype(jnp.float32) for head in heads), anchors, regression, rule
        ).loss_sums(batch)
        return sums["box"] + sums["class"]

    rng = np.random.default_rng(0)
    for spread in (0, 1, 100):
        heads = [
            jnp.asarray(rng.normal(0, spread, (2, len(ANCHORS), size)), jnp.bfloat16)
            for size in (1, regression.size)
        ]
        value, gradients = loss(heads)
        assert jnp.isfinite(value) and all(jnp.isfinite(g).all() for g in gradients)
        assert not gradients[1][1].any()  # The empty image has no box loss.


@pytest.mark.parametrize("name", LOSSES)
def test_descending_the_loss_decodes_to_the_target(name):
    regression = make_regression(name)
    anchors, targets = (
        jnp.array([[30.0, 30, 24, 36, 0]] * 2),
        np.array([[33.0, 28, 40, 16, 0.9], [28, 31, 36, 20, -1.2]]),
    )
    shapes = geometry.to_corners(targets) if regression.quads else targets
    gradient = jax.grad(
        lambda outputs: regression.loss(outputs, anchors, jnp.asarray(shapes)).sum()
    )

    def step(outputs, rate):
        return outputs - rate * jnp.sign(gradient(outputs)), None

    start = jnp.asarray(np.random.default_rng(0).normal(0, 0.01, (2, regression.size)), jnp.float32)
    decoded = np.array(
        regression.decode(jax.lax.scan(step, start, jnp.linspace(0.05, 0, 300))[0], anchors)
    )
    for found, target in zip(decoded, targets, strict=True):
        shape = shapely.Polygon(found) if regression.quads else polygon(found)
        assert polygon_iou(shape, polygon(target)) > (0.85 if name == "csl" else 0.97)


@pytest.mark.parametrize("code", ["binary", "gray"])
def test_angle_bits_decode_to_their_angle(code):
    boxes = geometry.to_le90(random_boxes(np.random.default_rng(0), 300))
    angles = angle_codes.dcl_angle(angle_codes.dcl_labels(boxes, 8, code=code) - 0.5, code=code)
    assert np.abs(geometry.wrap_angle(angles - boxes[:, 4])).max() <= np.pi / 512 + 1e-6


def test_options_reach_the_loss_or_are_refused():
    p, t = jnp.array([1.0, 0, 9, 4, 0.2]), jnp.array([0.0, 0, 10, 4, 0])
    assert make_regression("kld", tau=2.0, f="sqrt").between(p, t) == losses.kld(
        p, t, tau=2, f="sqrt"
    )
    with pytest.raises(InputError, match=r"loss\.tau does not apply to csl"):
        make_regression("csl", tau=2.0)
    with pytest.raises(InputError, match="Did you mean 'probiou'"):
        make_regression("prob_iou")


@pytest.mark.parametrize("name", LOSSES)
def test_the_tables_defaults_are_those_of_the_public_functions(name):
    parameters = inspect.signature(getattr(losses, name)).parameters.values()
    own = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert own.items() <= LOSSES[name].defaults.items()


@pytest.mark.parametrize("loss", ["gwd", lambda prediction, target: jnp.sum(prediction - target)])
def test_the_extra_terms_are_added_with_their_weights(loss):
    # Two squares that are turned 30 degrees against each other.
    p, t = jnp.array([0.0, 0, 10, 10, np.pi / 6]), jnp.array([0.0, 0, 10, 10, 0])
    plain = make_regression(loss).between(p, t)
    with_iou = make_regression(loss, iou_weight=3.0).between(p, t)
    assert with_iou - plain == pytest.approx(3 * (1 - polygon_iou(polygon(p), polygon(t))), 1e-4)
    with_square = make_regression(loss, square_weight=2.0).between(p, t)
    assert with_square - plain == pytest.approx(2 * (np.sin(np.pi / 3) / 2 - 0.025), 1e-4)


@pytest.mark.parametrize("sides", [(40, 10), (20, 20)])
def test_the_vector_code_reaches_every_angle_without_a_jump(sides):
    (w, h), theta = sides, np.linspace(-np.pi, np.pi, 97)
    anchor, stretch = np.array([5.0, 5, 32, 8, 0]), np.log(w / h)
    vectors = [
        stretch * np.cos(2 * theta) - np.log(4),
        stretch * np.sin(2 * theta),
        np.cos(4 * theta),
        np.sin(4 * theta),
    ]
    outputs = np.stack(np.broadcast_arrays(0, 0, np.log(w * h / 256) / 2, *vectors), axis=-1)
    decoded = decode_vectors(jnp.asarray(outputs), jnp.asarray(anchor))
    for box, angle in zip(np.array(decoded), theta, strict=True):
        assert polygon_iou(polygon(box), polygon([5, 5, w, h, angle])) > 0.9999
