"""The schedule, freezing, assignment as a setting, and what checkpoints may cost."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rotdet import InputError, build_detector, geometry, load_config
from rotdet.detectors.assignment import BACKGROUND
from rotdet.pipeline.padding import stack_examples
from rotdet.settings.building import abstract_variables
from rotdet.training.schedule import learning_rate
from rotdet.training.state import divided
from rotdet.workdir.writer import Budget
from tests.support import SMALLEST, built


@pytest.mark.parametrize(
    ("schedule", "done", "expected"),
    [
        ("cosine", 0, 0.04),
        ("cosine", 0.05, 1.0337),
        ("cosine", 0.5, 1.01),
        ("cosine", 2 / 3, 0.515),
        ("cosine", 1, 0.02),
        ("step", 0.92, 2),
        ("step", 0.93, 0.2),
    ],
)
def test_the_rate_warms_up_and_then_decays(schedule, done, expected):
    settings = [f"train.schedule={schedule}", "train.learning_rate=2", "train.warmup=0.1"]
    train = built("demo", *settings)[0].settings.train
    assert learning_rate(train, done) == pytest.approx(expected, rel=1e-3)


def test_pretrained_norms_depthwise_filters_and_the_first_two_stages_are_frozen():
    detector, _ = built("default")
    trained, fixed = divided(abstract_variables(detector.network), detector.settings.model)

    def layers(variables, ending):
        paths = (n.split("/") for n in variables if "/backbone/" in n and n.endswith(ending))
        return {path[-3] for path in paths}

    assert layers(fixed, "kernel") == {"stem", "stage1_0", "stage1_1", "dw_start", "dw_mid"}
    assert layers(trained, "kernel") == {"stage2_0", "stage2_1", "pw_exp", "pw_proj"}
    assert not layers(trained, ("scale", "bias", "mean", "var"))
    assert all("/backbone/" in name for name in fixed if name.startswith("params/"))


def test_a_backbone_whose_stages_are_unknown_is_not_frozen_in_silence():
    variables = {"params/backbone/layer3/kernel": 0}
    assert divided(variables, built("demo")[0].settings.model) == (variables, {})
    with pytest.raises(InputError, match="which stage the backbone's layer3/kernel is in"):
        divided(variables, built("demo", "model.frozen_stages=2")[0].settings.model)


@pytest.mark.parametrize("name", ["default", "r3det", "rsdet2"])
@pytest.mark.usefixtures("unoptimised")
def test_a_rule_of_ones_own_assigns_the_first_stage(name):
    def first_five(predicted, objects):
        assert predicted.boxes.shape == predicted.anchors.shape == (len(predicted.strides), 5)
        return jnp.where(jnp.arange(len(predicted.logits)) < 5, 0, BACKGROUND)

    config = load_config(name, [*SMALLEST, "model.backbone=tiny"])
    config.model.assignment = first_five
    network = build_detector(config, ["ship"]).network
    example = {"corners": geometry.to_corners(np.array([[30.0, 30, 20, 9, 1]])), "labels": [0]}
    batch = stack_examples([example | {"image": np.zeros((64, 64, 3), np.uint8)}], 2)

    @jax.jit
    def match():
        heads, _ = network.init_with_output(jax.random.key(0), batch["image"], batch)
        return heads[0].match(batch)

    assert (match() == 0).sum() == 5


@pytest.mark.parametrize(("megabytes", "seconds"), [(5, 0.1), (60, 0.3), (550, 4), (60, 20)])
def test_checkpoints_stay_within_their_cost_and_use_it(monkeypatch, megabytes, seconds):
    now, saves = [0.0], 0
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    budget = Budget(megabytes * 10**6)
    while now[0] < 3 * 3600:
        now[0] += 1
        if budget.is_due():
            now[0], saves = now[0] + seconds, saves + 1
            budget.spend(megabytes * 10**6, seconds, checkpoint=True)
    limits = [3 * 2000 / megabytes, 0.02 * now[0] / seconds, now[0] / 120]
    assert 0.7 * min(limits) < saves <= min(limits)
