"""Seeded inputs for the speed benchmarks, and rotdet's training step on them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rotdet import geometry, load_config
from rotdet.data.padding import capacity_for, stack_examples
from rotdet.detectors.assembly import build_detector, fill_model_settings
from rotdet.training.state import initial_state, make_optimiser
from rotdet.training.step import Controls, make_step, replicate, shard

CLASSES = 15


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


def retinanet_step(images: np.ndarray, boxes: np.ndarray) -> Callable[[], Any]:
    """ResNet-50, KLD and SGD on one device, with the peers' nine anchors and frozen layers."""
    network = ["weights=none", "frozen_norms=true", "frozen_stages=2", "anchor_ratios=0.5,1,2"]
    training = ["train.optimiser=sgd", "train.backbone_rate=1"]
    config = load_config("retinanet", [*(f"model.{s}" for s in network), *training]).to_dict()
    config["model"] = fill_model_settings(config["model"])
    detector = build_detector(config["model"], config["loss"], CLASSES)
    optimiser, labels = make_optimiser(config["train"]), np.arange(boxes.shape[1]) % CLASSES
    examples = [
        {
            "image": image,
            "corners": geometry.to_corners(own),
            "labels": labels,
            "ignore": labels < 0,
        }
        for image, own in zip(images, boxes, strict=True)
    ]
    batch = shard(stack_examples(examples, capacity_for([labels])), 1)
    state, step = (
        replicate(initial_state(detector, config, optimiser), 1),
        make_step(detector, optimiser),
    )
    controls = Controls(np.float32(1e-6), np.float32(0), np.zeros((1, 1), np.float32))

    def take() -> Any:
        nonlocal state
        state, metrics, _ = step(state, batch, controls)
        return jax.block_until_ready(metrics["loss"])

    return take
