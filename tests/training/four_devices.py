"""Prints how far one step's update on four devices lies from that on one, relative to its size."""

import numpy as np

from rotdet import geometry
from rotdet.data.synthetic import make_scene
from rotdet.pipeline.padding import stack_examples
from rotdet.training.state import initial_state
from rotdet.training.step import Controls, make_step, replicate, shard
from tests.support import built

settings = ["optimiser=sgd", "backbone_rate=1", "weight_decay=0", "clip_norm=1e9"]
detector, optimiser = built("demo", *(f"train.{setting}" for setting in settings))
start = initial_state(*detector.init(), detector.settings, optimiser)

rng, examples = np.random.default_rng(0), []
for index in range(8):
    image, boxes, labels = make_scene(rng)
    boxes, labels = boxes[: index // 2], labels[: index // 2]  # The first device has no objects.
    examples.append(
        {
            "image": image,
            "corners": geometry.to_corners(boxes),
            "labels": labels,
            "ignore": labels < 0,
        }
    )

updates = []
for devices in (1, 4):
    batch = shard(stack_examples(examples, 8), devices)
    controls = Controls(np.float32(1), np.float32(1), np.zeros((devices, 1), np.float32))
    state, *_ = make_step(detector.loss, optimiser)(replicate(start, devices), batch, controls)
    updates.append(
        {name: np.array(value) - start.variables[name] for name, value in state.variables.items()}
    )
one, four = updates
print(max(np.linalg.norm(one[name] - four[name]) / np.linalg.norm(one[name]) for name in one))
