"""Each host's share of the training batches, prepared once and sent ahead to its devices."""

import contextlib
import dataclasses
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
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing
from rotdet.pipeline import builder
from rotdet.pipeline.augment import Augmentation
from rotdet.pipeline.batches import balanced_order, training_batches
from rotdet.pipeline.padding import capacity_for
from rotdet.training import hosts
from rotdet.training.schedule import Clock
from rotdet.training.step import shard


def _prepared(
    samples: Sequence[Sample], storage: builder.Storage, origin: Path, cache: str | None
) -> Any:
    """The first host prepares. The others do so only if they cannot see what it made."""
    bucket = None
    if cache and buckets.is_remote(cache):
        cache, bucket = None, epath.Path(cache)
    folder = Path(cache or cache_folder() / "data").expanduser()
    # The first host's key, as other copies of the same images have other timestamps.
    key = hosts.from_leader(lambda: builder.preparation_key(samples, storage))
    sources: list[Any] = []

    def prepare() -> None:
        if not sources:
            sources.append(builder.prepare(samples, storage, origin, folder, key, bucket))

    hosts.from_leader(prepare)
    hosts.from_each(prepare)
    return sources[0]


def device_batches(
    samples: Sequence[Sample],
    clock: Clock,
    *,
    origin: Path,
    cache: str | None,
    sizing: Sizing,
    levels: Levels,
    crop_size: int,
    augmentation: Augmentation,
    plain_finish: float,
    balance: bool,
    batch_size: int,
    accumulate: int,
    seed: int,
) -> Generator[Any, None, None]:
    """The batch for each step of `clock`, on this host's devices.

    `origin` is where the samples were read, and `cache` a folder or bucket for their prepared copy.
    The last share `plain_finish` of the run has no flips or turns. `balance` shows rare classes
    more often.
    """
    storage = builder.training_storage(sizing, levels, crop_size)
    labels, source = storage.labels(samples), _prepared(samples, storage, origin, cache)
    send = functools.partial(shard, devices=jax.local_device_count(), parts=accumulate)
    usual = dataclasses.replace(augmentation, even_classes=balance)
    plain = dataclasses.replace(usual, flip="none", rotate_probability=0)
    for phase, until in ((usual, 1 - plain_finish), (plain, 1)):
        batches = training_batches(
            source,
            crop_size=crop_size,
            augmentation=phase,
            batch_size=batch_size,
            capacity=capacity_for(labels),
            seed=seed,
            first_step=clock.step,
            order=balanced_order(labels) if balance else None,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )
        ahead = grain.experimental.ThreadPrefetchIterDataset(
            batches.map(send), prefetch_buffer_size=2
        )
        with contextlib.closing(iter(ahead)) as stream:
            while clock.done < until:
                yield next(stream)
