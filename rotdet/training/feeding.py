"""Each host's share of the training batches, prepared once and sent ahead to its devices."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from etils import epath

from rotdet import buckets
from rotdet.data.records import Sample
from rotdet.files import cache_folder
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing
from rotdet.pipeline import builder
from rotdet.pipeline.augment import Augmentation
from rotdet.pipeline.batches import balanced_order, training_batches, usable_cores
from rotdet.pipeline.padding import capacity_for
from rotdet.training import hosts
from rotdet.training.schedule import Clock
from rotdet.training.step import shard

_SENT_AHEAD = 2
_WORKERS_PER_ACCELERATOR = 8
_CORES_PER_WORKER = 16  # When the CPU trains. A step then costs far more than its batch.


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


def default_workers(platform: str, devices: int, cores: int) -> int:
    """How many processes make batches. With none, threads do, which start at once."""
    if platform == "cpu":
        return cores // _CORES_PER_WORKER
    return min(cores, _WORKERS_PER_ACCELERATOR * devices)


def _sent_ahead(batches: Iterator[Any], send: Callable[[Any], Any]) -> Generator[Any]:
    def send_next() -> Any:
        return send(next(batches))

    with ThreadPoolExecutor(1) as thread:
        sent = collections.deque(thread.submit(send_next) for _ in range(_SENT_AHEAD))
        while True:
            sent.append(thread.submit(send_next))
            yield sent.popleft().result()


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
    skip_empty: bool = False,
    workers: int | None = None,
) -> Generator[Any]:
    """The batch for each step of `clock`, on this host's devices.

    `origin` is where the samples were read, and `cache` a folder or bucket for their prepared copy.
    The last share `plain_finish` of the run has no flips or turns. `balance` shows rare classes
    more often, and with `skip_empty` every crop has an object. `workers` processes make the
    batches; None chooses how many.
    """
    storage = builder.training_storage(sizing, levels, crop_size)
    records, source = storage.objects(samples), _prepared(samples, storage, origin, cache)
    labels = [objects.labels for objects in records]
    order = balanced_order(labels) if balance else range(len(records))
    order = [number for number in order if not (skip_empty and records[number].ignore.all())]
    devices = jax.local_device_count()
    send = functools.partial(shard, devices=devices, parts=accumulate)
    if workers is None:
        workers = default_workers(jax.default_backend(), devices, usable_cores())
    usual = dataclasses.replace(augmentation, even_classes=balance, skip_empty=skip_empty)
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
            order=order,
            host=jax.process_index(),
            hosts=jax.process_count(),
            workers=workers,
        )
        with contextlib.closing(batches), contextlib.closing(_sent_ahead(batches, send)) as stream:
            while clock.done < until:
                yield next(stream)
