import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.detectors.close_look import CloseLook
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.own_loss import make_regression
from rotdet.pipeline.padding import stack_examples
from tests.support import pointing

pytestmark = pytest.mark.usefixtures("unoptimised")

LOOK, RNG = CloseLook(jnp.float32), np.random.default_rng(0)
IMAGE = RNG.integers(256, size=(128, 128, 3), dtype=np.uint8)


def head(boxes, logits):
    regression, fronts = make_regression("smooth_l1"), jnp.zeros((*boxes.shape[:2], 4))
    return HeadOutput(logits[..., None], 0 * boxes, boxes, regression, None, fronts=fronts)


@pytest.fixture(scope="module")
def variables():
    def init():
        last = head(jnp.ones((1, 1, 5)), jnp.ones((1, 1)))
        return LOOK.init(jax.random.key(0), IMAGE[None], last, None)

    return jax.tree.map(lambda x: np.float32(RNG.normal(0, 0.3, x.shape)), jax.eval_shape(init))


def test_every_object_is_read_once_and_its_answer_turns_with_the_image(variables):
    # Fifteen boxes on one object outscore the only box of another, and twelve patches are cut.
    boxes = np.float32([[40, 30, 40, 12, 0.3]] * 15 + [[80, 90, 30, 14, -1]])
    boxes[:15, :2] += RNG.uniform(-1, 1, (15, 2))
    logits = np.tile(-np.arange(16.0) / 8, (2, 1))
    x, y, w, h, theta = boxes.T
    both = np.stack([boxes, np.c_[128 - y, x, w, h, theta + np.pi / 2]])
    images = np.stack([IMAGE, np.rot90(IMAGE, -1)])
    codes = jax.jit(lambda v: LOOK.apply(v, images, head(both, logits), None).fronts)(variables)
    (front, axis), (turned_front, turned_axis) = np.array(codes).view("c8").transpose(0, 2, 1)
    assert len(set(front[:15].tolist())) == 1 and 1e-2 < abs(front[15]) != abs(front[0])
    np.testing.assert_allclose([turned_front, turned_axis], [1j * front, -axis], atol=1e-3)


def test_it_is_taught_every_label_with_a_front_and_no_other_from_either_end(variables):
    corners = pointing([20, 110, 200, 290], 30, 10, [(20, 20), (60, 60), (90, 30), (30, 90)])
    objects = Objects(corners, ignore=np.arange(4) == 0, has_front=np.arange(4) != 2)
    examples = [{"image": IMAGE, **objects.arrays(), "seed": seed} for seed in range(8)]
    batch = stack_examples([*examples, {"image": IMAGE, **objects[:1].arrays()}], 6)

    @jax.jit
    def taught(variables, batch):
        last = head(jnp.ones((9, 300, 5)), jnp.zeros((9, 300)))
        output = LOOK.apply(variables, batch["image"], last, batch)
        return output.assigned, output.anchors, output.loss_sums(batch)

    rows, boxes, sums = jax.device_get(taught(variables, batch))
    assert np.sort(rows).tolist() == [[1, 1, 3, 3]] * 8 + [[-1] * 4]
    labels = batch["boxes"][0][rows[:8]]
    assert 0.5 < geometry.iou(boxes[:8], labels).mean() < 0.95
    assert 0.2 < np.mean(np.cos(boxes[:8, :, 4] - labels[..., 4]) < 0) < 0.8
    assert sums["count"] == 32 and sums["class"] > 0
