"""What can be known of accelerators without one."""

import jax
import numpy as np
import pytest

from rotdet import geometry
from rotdet.data.synthetic import make_scene
from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.own_loss import make_regression
from rotdet.pipeline.padding import capacity_for, stack_examples
from rotdet.training import state
from rotdet.training.step import Controls, make_step, shard
from tests.support import SMALLEST, built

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
def test_training_and_prediction_lower_for_tpu_and_cuda_without_the_host(name):
    backbone = "convnext_short" if name == "default" else "resnet18"
    settings = [f"model.backbone={backbone}", "model.dtype=bfloat16"]
    settings += ["model.stages=2", "model.max_level=4", "train.accumulate=2"]
    trainable, optimiser = built(name, *settings)
    detector = trainable.detector({}, {})
    shapes = state.abstract_state(trainable.network, trainable.settings, optimiser)
    batch = stack_examples(examples(2), 16)
    for function, arguments in (
        (make_step(trainable.loss, optimiser), (shapes, shard(batch, 1, 2), CONTROLS)),
        (detector.candidates, (shapes.variables, batch["image"], np.float32(0.3))),
    ):
        lower = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])
        text = lower(*arguments).mlir_module()
        convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
        assert convolutions and all("bf16" in line for line in convolutions)
        assert not any(word in text for word in ("python_callback", "stablehlo.send", "outfeed"))


@pytest.mark.usefixtures("unoptimised")
def test_accumulation_averages_the_gradients_of_a_batchs_parts():
    settings = ["train.optimiser=sgd", "train.backbone_rate=1", "train.clip_norm=1e9"]
    detector, optimiser = built("demo", *SMALLEST, *settings, "model.frozen_norms=true")
    start = state.initial_state(*detector.init(), detector.settings, optimiser)
    step = make_step(detector.loss, optimiser)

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
    network = built(name, "model.backbone=resnet50", "model.max_level=7")[0].network
    maps = [np.empty((1, 1024 >> level, 1024 >> level, 0)) for level in network.neck.pyramid_levels]
    anchors, regression = (
        network.anchors.for_maps(network.neck.pyramid_levels, maps),
        make_regression("kld"),
    )
    rows, columns = np.divmod(np.arange(3000), 55)
    boxes = np.stack(np.broadcast_arrays(18.5 * columns + 9, 18.5 * rows + 9, 15, 8, rows), axis=1)
    example = {"image": np.zeros(0), "corners": geometry.to_corners(boxes), "labels": rows % 15}
    batch = stack_examples([example | {"ignore": rows < 0}], capacity_for([rows]))

    def match(logits, outputs, batch):
        strides = network.anchors.strides(network.neck.pyramid_levels, maps)
        return HeadOutput(logits, outputs, anchors, regression, network.rule(), strides).match(
            batch
        )

    given = np.zeros((*anchors.shape[:2], 15), "f4"), np.zeros(anchors.shape, "f4"), batch
    compiled = jax.jit(match).lower(*given).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6
    assert set(np.unique(compiled(*given)).tolist()) >= set(range(3000))
