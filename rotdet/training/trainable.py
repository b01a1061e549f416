"""A detector as pure functions, for rotdet's training loop and for a user's own."""

import contextlib
import dataclasses
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from rotdet import geometry
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.detectors.head_output import Batch
from rotdet.detectors.upright_labels import with_rotated_targets
from rotdet.errors import InputError
from rotdet.images.pixels import Levels
from rotdet.inference.detector import Detector
from rotdet.labels.fronts import with_true_fronts
from rotdet.models.backbones import BACKBONES
from rotdet.models.pretrained import find_weights
from rotdet.pipeline.augment import Augmentation
from rotdet.settings.asked import without_code
from rotdet.settings.building import Functions, build_network, random_variables
from rotdet.settings.class_lists import named_labels
from rotdet.settings.hardware import Hardware
from rotdet.settings.loading import asked_in
from rotdet.settings.resolving import resolve
from rotdet.training import planning
from rotdet.training.feeding import device_batches
from rotdet.training.fine_tuning import transferred
from rotdet.training.schedule import Clock
from rotdet.training.state import Metrics, Variables, backbone_layer, divided
from rotdet.workdir import Run, open_model


class TrainableDetector:
    """What `build_detector` returns. Variables are flat dictionaries, with "/" in their names."""

    def __init__(self, run: Run, functions: Functions, samples: Sequence[Sample] = ()) -> None:
        self.run, self.settings, self._samples = run, run.settings, samples
        self.network = build_network(
            run.settings, len(run.classes), run.settings.model.dtype, functions
        )
        """The Flax module."""

    def init(self) -> tuple[Variables, Variables]:
        """The variables to train, and the fixed ones: frozen layers and batch statistics.

        They are random, then given the backbone's weights or those of `train.init`.
        """
        # This generator is one XLA operation; the default takes many seconds to compile.
        key, model = jax.random.key(self.settings.seed, impl="unsafe_rbg"), self.settings.model
        variables = jax.device_get(jax.jit(lambda key: random_variables(self.network, key))(key))
        if self.settings.train.init:
            variables = transferred(variables, self.settings.train.init, self.run.classes)
        elif model.weights != "none":
            backbone = BACKBONES[model.backbone]
            wanted = {name: value for name, value in variables.items() if backbone_layer(name)}
            variables |= backbone.read_weights(
                find_weights(backbone.hub_name, model.weights), wanted
            )
        return divided(variables, model)

    def loss(
        self, trained: Variables, fixed: Variables, batch: Batch, axis_name: str | None = None
    ) -> tuple[jax.Array, tuple[Metrics, Variables]]:
        """The loss, and as extras its parts and the new `fixed`.

        With the `axis_name` of a pmap, it is this device's share of the whole batch's loss.
        """
        variables = unflatten_dict(trained | fixed, sep="/")
        heads, changed = self.network.apply(variables, batch["image"], batch, mutable="batch_stats")
        if self.settings.data.angles == "learn":
            batch = with_rotated_targets(batch, heads)
        parts = {"class_loss": jnp.zeros(()), "box_loss": jnp.zeros(())}

        def on_all_devices(count: Any) -> Any:
            return jax.lax.psum(count, axis_name) if axis_name else count

        train, images = self.settings.train, on_all_devices(len(batch["image"]))
        for output in heads:
            if train.normalise == "image":
                sums = output.loss_sums_by_image(batch)
                divisor = images * jnp.maximum(1, sums["count"])
            else:
                sums = output.loss_sums(batch)
                divisor = jnp.maximum(1, on_all_devices(sums["count"]))
            parts["class_loss"] += jnp.sum(sums["class"] / divisor)
            parts["box_loss"] += jnp.sum(sums["box"] / (images if train.sum_boxes else divisor))
        loss = parts["class_loss"] + parts["box_loss"]
        return loss, ({"loss": loss, **parts}, fixed | flatten_dict(changed, sep="/"))

    def batches(self) -> Iterator[Batch]:
        """Augmented batches of the config's data, for `train.steps` or `train.minutes`."""
        clock = Clock(self.settings.train.steps, self.settings.train.minutes, time.monotonic())
        with contextlib.closing(self.sharded_batches(clock)) as sharded:
            for batch in sharded:
                yield {name: array.reshape(-1, *array.shape[3:]) for name, array in batch.items()}
                clock.tick(clock.by_time())

    def sharded_batches(self, clock: Clock) -> Generator[Any]:
        if not self._samples:
            raise InputError("Set data.path in the config to get batches.")
        data, train, augment = self.settings.data, self.settings.train, self.settings.augment
        changes, samples = dataclasses.asdict(augment), self._samples
        for key in ("keep_colour", "keep_upright"):
            changes[key] = named_labels(changes[key], self.run.classes)
        if self.settings.model.options.get("heading"):
            samples = with_true_fronts(samples)
        if data.learn_ignored:
            samples = [
                dataclasses.replace(s, objects=s.objects.replace(ignore=False)) for s in samples
            ]
        return device_batches(
            samples,
            clock,
            origin=Path(data.path if isinstance(data.path, str) else data.path[0]),
            cache=data.cache,
            workers=None if data.workers < 0 else data.workers,
            sizing=self.run.sizing,
            levels=self.run.levels,
            crop_size=data.crop_size,
            plain_finish=changes.pop("plain_finish"),
            augmentation=Augmentation(**changes, learn_angles=data.angles == "learn"),
            balance=data.balance,
            skip_empty=data.skip_empty,
            batch_size=train.batch_size,
            accumulate=train.accumulate,
            seed=self.settings.seed,
        )

    def detector(self, trained: Variables, fixed: Variables) -> Detector:
        """A `Detector` that predicts with these variables."""
        return Detector(self.run, trained | fixed)


def build_detector(config: ConfigDict, classes: Sequence[str] = ()) -> TrainableDetector:
    """The detector that `train` would make of `config`, for a training loop of your own.

    Without `data.path`, name the `classes`. It is then sized for boxes of about 100 px.
    """
    asked = asked_in(config)
    if asked.paths or not classes:
        asked, dataset = planning.read_data(asked)
        dataset = dataset.with_classes(classes) if classes else dataset
        run = planning.plan_run(asked, dataset, Hardware.present())
        split = planning.split_data(run, dataset)
        return TrainableDetector(planning.with_images(run, split), asked.functions, split.train)
    box = Objects(geometry.to_corners(np.array([[256.0, 256, 100, 50, 0]])))
    typical = Sample("typical", box, Path(), size=(asked.given.get("data.image_size", 512),) * 2)
    initial = open_model(model)[0].settings if (model := asked.given.get("train.init")) else None
    settings, sizing = resolve(asked, [typical], Hardware.present(), initial)
    levels = Levels(settings.data.bands)
    run = Run(settings, without_code(asked.given), list(classes), sizing, levels, [], [], [])
    return TrainableDetector(run, asked.functions)
