"""Seeded inputs for the speed benchmarks, and rotdet's training step on them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rotdet import build_detector, geometry, load_config
from rotdet.pipeline.padding import capacity_for, stack_examples
from rotdet.training.optimiser import make_optimiser
from rotdet.training.state import State, initial_state
from rotdet.training.step import Controls, make_step, replicate, shard

CLASSES = 15
CONTROLS = Controls(np.float32(1e-6), np.float32(0), np.zeros((1, 1), np.float32))


def scattered(count: int, side: float, seed: int = 0) -> np.ndarray:
    """Boxes of 10 to 80 px with their centres anywhere in a square."""
    rng = np.random.default_rng(seed)
    parts = rng.uniform(0, side, (count, 2)), rng.uniform(10, 80, (count, 2))
    return np.column_stack([*parts, rng.uniform(-1.57, 1.57, count)]).astype(np.float32)


def jittered(boxes: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(1).normal(size=boxes.shape) * [2, 2, 1.5, 1.5, 0.05]
    return (boxes + noise).astype(np.float32)


def clusters(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten boxes on each object, at 200 objects a megapixel, and their distinct scores."""
    objects = scattered(count // 10, 1000 * (count / 2000) ** 0.5)
    scores = (1 + np.random.default_rng(2).permutation(count)) / count
    return jittered(objects.repeat(10, axis=0)), scores.astype(np.float32)


def scenes(count: int, side: int, objects: int) -> tuple[np.ndarray, np.ndarray]:
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    return images, scattered(count * objects, side).reshape(count, objects, 5)


@functools.cache
def retinanet() -> tuple[Any, Any, State]:
    """ResNet-50, KLD and SGD, with the peers' nine anchors and frozen layers."""
    network = ["weights=none", "frozen_norms=true", "frozen_stages=2", "anchor_ratios=0.5,1,2"]
    config = load_config("retinanet", [*(f"model.{s}" for s in network), "train.optimiser=sgd"])
    detector = build_detector(config, [str(label) for label in range(CLASSES)])
    optimiser = make_optimiser(detector.settings.train)
    start = initial_state(*detector.init(), detector.settings, optimiser)
    # Without trained norms, the features would grow with each block.
    scales = {name: x / 2 for name, x in start.fixed.items() if name.endswith("/scale")}
    step = make_step(detector.loss, optimiser)
    return detector.network, step, start._replace(fixed=start.fixed | scales)


def _batch(images: np.ndarray, boxes: np.ndarray) -> dict[str, jax.Array]:
    labels = np.arange(boxes.shape[1]) % CLASSES
    examples = [
        {
            "image": image,
            "corners": geometry.to_corners(own),
            "labels": labels,
            "ignore": labels < 0,
        }
        for image, own in zip(images, boxes, strict=True)
    ]
    return shard(stack_examples(examples, capacity_for([labels])), 1)


def retinanet_step(images: np.ndarray, boxes: np.ndarray) -> Callable[[], Any]:
    _, step, start = retinanet()
    state, batch = replicate(start, 1), _batch(images, boxes)

    def take() -> Any:
        nonlocal state
        state, metrics, _ = step(state, batch, CONTROLS)
        assert np.isfinite(metrics["loss"])

    return take


def step_bytes(side: int) -> int:
    """The temporary memory of the compiled step on one image with 3,000 objects."""
    _, step, start = retinanet()
    lowered = step.lower(start, _batch(*scenes(1, side, 3000)), CONTROLS)
    return lowered.compile().memory_analysis().temp_size_in_bytes
