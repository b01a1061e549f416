"""Each host's share of the training batches, prepared once and sent ahead to its devices."""

import contextlib
import functools
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import grain
import jax
from etils import epath

from rotdet import buckets
from rotdet.data.records import Sample
from rotdet.files import cache_folder
from rotdet.pipeline import builder
from rotdet.pipeline.augment import Augmentation
from rotdet.pipeline.batches import balanced_order, training_batches
from rotdet.pipeline.padding import capacity_for
from rotdet.training import hosts
from rotdet.training.schedule import Clock
from rotdet.training.step import shard
from rotdet.workdir import Run


def _prepared(samples: Sequence[Sample], storage: builder.Storage, given: dict[str, Any]) -> Any:
    """The first host prepares. The others do so only if they cannot see what it made."""
    cache, bucket = given["cache"], None
    if cache and buckets.is_remote(cache):
        cache, bucket = None, epath.Path(cache)
    folder = Path(cache or cache_folder() / "data").expanduser()
    # The first host's key, as other copies of the same images have other timestamps.
    key = hosts.from_leader(lambda: builder.preparation_key(samples, storage))
    sources: list[Any] = []

    def prepare() -> None:
        if not sources:
            origin = Path(given["path"])
            sources.append(builder.prepare(samples, storage, origin, folder, key, bucket))

    hosts.from_leader(prepare)
    hosts.from_each(prepare)
    return sources[0]


def _augmentation(run: Run, plain: bool) -> Augmentation:
    settings = dict(run.config["augment"], even_classes=run.config["data"]["balance"])
    del settings["plain_finish"]
    colourful = [name.strip().casefold() for name in settings["keep_colour"].split(",")]
    settings["keep_colour"] = [i for i, c in enumerate(run.classes) if c.casefold() in colourful]
    if plain:
        settings |= {"flip": "none", "rotate_probability": 0}
    return Augmentation(**settings)


def device_batches(
    run: Run, samples: Sequence[Sample], given: dict[str, Any], parts: int, clock: Clock
) -> Generator[Any, None, None]:
    """The batch for each step of `clock`. `given` is today's "data", with its path and cache."""
    data = run.config["data"]
    storage = builder.training_storage(run.sizing, run.levels, data["crop_size"])
    labels, source = storage.labels(samples), _prepared(samples, storage, given)
    send = functools.partial(shard, devices=jax.local_device_count(), parts=parts)
    for plain, until in ((False, 1 - run.config["augment"]["plain_finish"]), (True, 1)):
        batches = training_batches(
            source,
            crop_size=data["crop_size"],
            augmentation=_augmentation(run, plain),
            batch_size=run.config["train"]["batch_size"],
            capacity=capacity_for(labels),
            seed=run.config["seed"],
            first_step=clock.step,
            order=balanced_order(labels) if data["balance"] else None,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )
        ahead = grain.experimental.ThreadPrefetchIterDataset(
            batches.map(send), prefetch_buffer_size=2
        )
        with contextlib.closing(iter(ahead)) as stream:
            while clock.done < until:
                yield next(stream)
