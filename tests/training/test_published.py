import functools
import json

import jax
import numpy as np
import pytest

import rotdet
from rotdet import geometry
from rotdet.data.synthetic import make_scene, write_scenes
from rotdet.detectors.assembly import build_detector
from rotdet.pipeline.padding import stack_examples
from rotdet.training import planning, state
from rotdet.training.config import CONFIGS, checked_settings
from rotdet.training.published import published_rows
from rotdet.training.step import Controls, make_step, shard
from tests.support import ROOT

ROWS = published_rows(CONFIGS / "published.csv")
CONTROLS = Controls(np.float32(1e-3), np.float32(1), np.zeros((1, 3), np.float32))
# Small enough to compile in seconds; the detector and its loss stay those of the row.
SMALL = ["backbone=tiny", "stages=3", "width=8", "tower_depth=1", "min_level=4", "max_level=4"]
SMALL = [f"model.{setting}" for setting in (*SMALL, "frozen_norms=true", "frozen_stages=5")]


def pair(name):
    config = rotdet.load_config(name)
    return config.model.name, config.loss.name


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    scenes = write_scenes(tmp_path_factory.mktemp("scenes"), {"train": 2, "val": 1})
    dataset = rotdet.read_dataset(scenes)

    def resolved(name, *overrides):
        settings = checked_settings(rotdet.load_config(name, [f"data.path={scenes}", *overrides]))
        return planning.plan_run(settings, dataset).config

    return resolved


def batch():
    image, boxes, labels = make_scene(np.random.default_rng(0))
    example = {"image": image, "corners": geometry.to_corners(boxes), "labels": labels}
    return shard(stack_examples([example | {"ignore": labels < 0}], 16), 1)


@functools.cache
def traced_loss(settings):
    model, loss, train = json.loads(settings)
    network, optimiser = build_detector(model, loss, 3), state.make_optimiser(train)
    shapes = state.abstract_state(network, {"model": model, "train": train}, optimiser)
    return jax.eval_shape(make_step(network, optimiser), shapes, batch(), CONTROLS)[1]["loss"]


@pytest.mark.parametrize("name", ROWS)
def test_every_row_builds_and_its_step_traces(plan, name):
    config = plan(name)
    assert config["model"]["width"] == 256 and config["train"]["optimiser"] == "sgd"
    # Rows that differ only in their data share one trace.
    train = config["train"] | dict.fromkeys(("steps", "images", "batch_size", "learning_rate"))
    assert traced_loss(json.dumps([config["model"], config["loss"], train])).shape == ()
    assert f"`{name}`" in (ROOT / "docs/published.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", {pair(name): name for name in ROWS}.values())
def test_every_pair_of_detector_and_loss_takes_a_step(plan, name):
    config = plan(name, *SMALL)
    network = build_detector(config["model"], config["loss"], 3)
    optimiser = state.make_optimiser(config["train"])
    start, step = (
        state.initial_state(network, config, optimiser),
        make_step(network, optimiser),
    )
    moved, metrics, _ = jax.device_get(step(jax.tree.map(np.copy, start), batch(), CONTROLS))
    assert metrics["box_loss"] > 0 and np.isfinite(list(metrics.values())).all()
    # Biases get no weight decay, so only a gradient moves them.
    outputs = [name for name in start.trained if name.endswith("/output/bias")]
    assert len(outputs) > 1 and all((moved.trained[n] != start.trained[n]).any() for n in outputs)


def test_the_authors_schedule_scales_with_the_batch(plan):
    train = plan("kld/dota/retinanet-kld", "train.batch_size=16")["train"]
    assert (train["steps"], train["learning_rate"]) == (13 * 54_000 // 16, 16e-3)


@pytest.mark.parametrize("name", ["r3det", "rsdet", "rsdet2"])
def test_each_detector_trains_in_bfloat16_and_predicts(tmp_path, cli, name):
    scenes = write_scenes(tmp_path / "scenes", {"train": 4, "test": 1})
    settings = [
        f"data.path={scenes}",
        "model.dtype=bfloat16",
        "train.steps=2",
        "train.validations=1",
    ]
    rotdet.train(rotdet.load_config(name, settings + SMALL), tmp_path / "run")
    image = scenes / "test/images/test0000.png"
    found = rotdet.Detector.load(tmp_path / "run")(image, min_score=0)
    assert len(found) and (geometry.signed_area(found.corners) >= 0).all()
    # Only a head of quadrilaterals gives corners that are not a parallelogram's.
    skew = np.abs([1, -1, 1, -1] @ found.corners).max()
    assert (skew > 1e-3) == name.startswith("rsdet")
    cli(
        "predict", "--model", tmp_path / "run", image, "--out", tmp_path / "found", "--min-score", 0
    )
    (written,) = json.loads((tmp_path / "found/detections.json").read_text())["images"]
    np.testing.assert_allclose(
        [row["corners"] for row in written["detections"]], found.corners, atol=1e-3
    )
    assert cli("evaluate", "--data", scenes, "--model", tmp_path / "run")[0] == 0
