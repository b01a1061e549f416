"""What can be known of accelerators without one."""

import jax
import numpy as np
import pytest

import rotdet
from rotdet import geometry
from rotdet.data.synthetic import make_scene
from rotdet.detectors.assembly import build_detector, fill_model_settings
from rotdet.detectors.dynamic import DynamicStage
from rotdet.detectors.regression import make_regression
from rotdet.detectors.stage import Stage
from rotdet.pipeline.padding import capacity_for, stack_examples
from rotdet.training import planning, state
from rotdet.training.config import checked_settings
from rotdet.training.step import Controls, make_step, shard
from tests.support import SMALLEST

CONTROLS = Controls(np.float32(1), np.float32(0.25), np.zeros((1, 3), np.float32))


def examples(count):
    scenes = [make_scene(np.random.default_rng(seed), 128) for seed in range(count)]
    return [
        {
            "image": image,
            "corners": geometry.to_corners(boxes),
            "labels": labels,
            "ignore": labels < 0,
        }
        for image, boxes, labels in scenes
    ]


@pytest.mark.parametrize("name", ["default", "retinanet", "r3det", "rsdet", "rsdet2"])
def test_training_and_prediction_lower_for_tpu_and_cuda_without_the_host(name, scenes):
    settings = [f"data.path={scenes}", "model.backbone=resnet18", "model.dtype=bfloat16"]
    settings += ["model.stages=2", "model.max_level=4", "train.accumulate=2"]
    settings = checked_settings(rotdet.load_config(name, settings))
    run = planning.plan_run(settings, rotdet.read_dataset(scenes))
    detector, optimiser = rotdet.Detector(run, {}), state.make_optimiser(run.config["train"])
    shapes = state.abstract_state(detector.network, run.config, optimiser)
    batch = stack_examples(examples(2), 16)
    for function, arguments in (
        (make_step(detector.network, optimiser), (shapes, shard(batch, 1, 2), CONTROLS)),
        (detector.candidates, (shapes.variables, batch["image"], np.float32(0.3))),
    ):
        lower = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])
        text = lower(*arguments).mlir_module()
        convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
        assert convolutions and all("bf16" in line for line in convolutions)
        assert not any(word in text for word in ("python_callback", "stablehlo.send", "outfeed"))


def test_accumulation_averages_the_gradients_of_a_batchs_parts():
    settings = ["train.optimiser=sgd", "train.backbone_rate=1", "train.clip_norm=1e9"]
    config = rotdet.load_config("demo", [*SMALLEST, *settings, "model.frozen_norms=true"]).to_dict()
    config["model"] = fill_model_settings(config["model"])
    network = build_detector(config["model"], config["loss"], 3)
    optimiser = state.make_optimiser(config["train"])
    start, step = state.initial_state(network, config, optimiser), make_step(network, optimiser)

    def after(chosen, parts=1):
        batch = shard(stack_examples(chosen, 16), 1, parts)
        return jax.device_get(step(jax.tree.map(np.copy, start), batch, CONTROLS)[0])

    first, second, both = after(examples(2)), after(examples(4)[2:]), after(examples(4), 2)
    for name, value in both.trained.items():
        np.testing.assert_allclose(
            value, (first.trained[name] + second.trained[name]) / 2, atol=1e-5
        )
        average = 0.75 * start.trained[name] + 0.25 * value
        np.testing.assert_allclose(both.for_prediction[name], average, atol=1e-6)


@pytest.mark.parametrize("name", ["retinanet", "default"])
def test_3000_objects_are_all_assigned_in_little_memory(name):
    config = rotdet.load_config(name, ["model.backbone=resnet50"]).to_dict()
    network = build_detector(fill_model_settings(config["model"]), config["loss"], 15)
    maps = [np.empty((1, 1024 >> level, 1024 >> level, 0)) for level in network.neck.levels]
    anchors, regression = (
        network.anchors.for_maps(network.neck.levels, maps),
        make_regression("kld"),
    )
    rows, columns = np.divmod(np.arange(3000), 55)
    boxes = np.stack(np.broadcast_arrays(18.5 * columns + 9, 18.5 * rows + 9, 15, 8, rows), axis=1)
    example = {"image": np.zeros(0), "corners": geometry.to_corners(boxes), "labels": rows % 15}
    batch = stack_examples([example | {"ignore": rows < 0}], capacity_for([rows]))

    def match(logits, outputs, batch):
        parts = logits, outputs, anchors, regression, True
        if name == "retinanet":
            return Stage(*parts).match(batch)
        strides = anchors[0, :, 2] / network.anchors.size
        return DynamicStage(*parts, strides=strides, neighbours=None).match(batch)

    given = np.zeros((*anchors.shape[:2], 15), "f4"), np.zeros(anchors.shape, "f4"), batch
    compiled = jax.jit(match).lower(*given).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6
    assert set(np.unique(compiled(*given)).tolist()) >= set(range(3000))
