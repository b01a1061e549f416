import json

import jax
import numpy as np
import pytest

import rotdet
from rotdet import geometry
from rotdet.data.synthetic import make_scene, write_scenes
from rotdet.pipeline.padding import stack_examples
from rotdet.settings.loading import CONFIGS
from rotdet.settings.published import figures, published_rows
from rotdet.training import state
from rotdet.training.step import Controls, make_step, shard
from tests.support import ROOT, built

ROWS = published_rows(CONFIGS / "published.csv")
CONTROLS = Controls(np.float32(1e-3), np.float32(1), np.zeros((1, 3), np.float32))
# Small enough to compile in seconds; the detector and its loss stay those of the row.
SMALL = ["backbone=tiny", "stages=3", "width=8", "tower_depth=1", "min_level=4", "max_level=4"]
SMALL = [f"model.{setting}" for setting in (*SMALL, "frozen_norms=true", "frozen_stages=5")]


def pair(name):
    config = rotdet.load_config(name)
    return config.model.name, config.loss.name


def batch():
    image, boxes, labels = make_scene(np.random.default_rng(0))
    example = {"image": image, "corners": geometry.to_corners(boxes), "labels": labels}
    return shard(stack_examples([example | {"ignore": labels < 0}], 16), 1)


TRACED = {}


@pytest.mark.parametrize("name", ROWS)
def test_every_row_builds_and_its_step_traces(name):
    detector, optimiser = built(name)
    settings = detector.settings
    assert settings.model.width == 256 and settings.train.optimiser == "sgd"
    # Rows that differ only in their data share one trace.
    if (key := repr((settings.model, settings.loss))) not in TRACED:
        shapes = state.abstract_state(detector.network, settings, optimiser)
        TRACED[key] = jax.eval_shape(make_step(detector.loss, optimiser), shapes, batch(), CONTROLS)
    assert TRACED[key][1]["loss"].shape == ()
    page = (ROOT / "docs/published.md").read_text(encoding="utf-8")
    (line,) = (line for line in page.splitlines() if line.startswith(f"| `{name}` |"))
    published, ours = (figures(cell.strip()) for cell in line.split("|")[-3:-1])
    assert (published, ours) == (figures(ROWS[name].published), figures(ROWS[name].ours))


@pytest.mark.parametrize("name", {pair(name): name for name in ROWS}.values())
@pytest.mark.usefixtures("unoptimised")
def test_every_pair_of_detector_and_loss_takes_a_step(name):
    # Untrained boxes are upright, and only a forced match gives a refinement something to learn.
    detector, optimiser = built(name, *SMALL, "model.force_matches=true")
    start = state.initial_state(*detector.init(), detector.settings, optimiser)
    step = make_step(detector.loss, optimiser)
    moved, metrics, _ = jax.device_get(step(jax.tree.map(np.copy, start), batch(), CONTROLS))
    assert metrics["box_loss"] > 0 and np.isfinite(list(metrics.values())).all()
    # Biases get no weight decay, so only a gradient moves them.
    outputs = [name for name in start.trained if name.endswith("/output/bias")]
    assert len(outputs) > 1 and all((moved.trained[n] != start.trained[n]).any() for n in outputs)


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
