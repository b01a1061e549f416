"""The tfds builder that stores any data set for Grain."""

import contextlib
import dataclasses
import errno
import functools
import hashlib
import io
import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
import tree
from etils import epath

from rotdet import buckets, console, locking
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.errors import InputError
from rotdet.images.pixels import Levels, read_window
from rotdet.images.rasters import open_image
from rotdet.images.tiling import Sizing, Tile, objects_in, plan_tiles
from rotdet.pipeline.shards import ShardSource, ShardWriter

_SHARD_BYTES = 1 << 29  # tfds holds a shard in memory while it writes it.
_PREPARATIONS_KEPT = 4  # For each data set; every edit of a label makes another.


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """These data sets are not in tfds's public bucket, and asking it stalls offline."""


@dataclasses.dataclass(frozen=True)
class Storage:
    """How images are stored: scaled by `sizing` if there is one, in tiles of at most `side`."""

    sizing: Sizing | None = None
    levels: Levels = dataclasses.field(default_factory=Levels)
    side: int = 8192  # A record must stay under 2 GB.
    overlap: float = 1024

    def tiles(self, sample: Sample) -> list[Tile]:
        assert sample.size is not None
        if not self.sizing:
            return plan_tiles(sample.size, 1.0, self.side, self.overlap)
        scale, stretch = self.sizing.scale_for(sample.size), self.sizing.stretch_for(sample.size)
        return plan_tiles(sample.size, scale, self.side, self.overlap, stretch)

    def pieces(self, sample: Sample) -> Iterator[tuple[Tile, Objects]]:
        """Each tile of a sample, with the objects in it."""
        return ((tile, objects_in(tile, sample)) for tile in self.tiles(sample))

    def objects(self, samples: Sequence[Sample]) -> list[Objects]:
        """The objects of each record that these samples are stored as, without reading images."""
        return [found for sample in samples for _, found in self.pieces(sample)]


class RotatedObjects(tfds.core.dataset_builder.ShardBasedBuilder):
    """Images with quadrilaterals, stored without loss in Parquet files.

    It writes its own shards: past 1 GB, tfds's usual builder spills to disk through TensorFlow.
    """

    VERSION = tfds.core.Version("2.1.0")

    def __init__(
        self,
        *,
        classes: Sequence[str] = (),
        samples: Sequence[Sample] = (),
        storage: Storage | None = None,
        **arguments: Any,
    ) -> None:
        self.classes, self.samples, self.storage = list(classes), samples, storage or Storage()
        # `tfds.data_source` asks for ArrayRecord, on any system.
        super().__init__(**arguments | {"file_format": "parquet"})

    def _info(self) -> tfds.core.DatasetInfo:
        def tensor(dtype: type, *shape: int | None) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")

        features = {
            "name": tfds.features.Text(),
            "window": tensor(np.int64, 4),
            "image": tensor(np.uint8, None, None, 3),
        }
        for name, empty in Objects.none().arrays().items():
            features[name] = tensor(empty.dtype.type, None, *empty.shape[1:])
        return _LocalInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(classes=self.classes),
            disable_shuffling=True,
        )

    def is_prepared(self) -> bool:
        return self.data_path.exists() and super().is_prepared()  # tfds warns of an absent folder.

    def _example_writer(self) -> ShardWriter:
        return ShardWriter(self.info.file_format)

    def as_data_source(self, split: Any = None, **options: Any) -> Any:
        """A source for `split`, or for each of a list or dictionary of splits."""
        split = {name: name for name in self.info.splits} if split is None else split
        return tree.map_structure(lambda one: ShardSource(self.info, one, **options), split)

    def download_and_prepare(self, *, download_config: Any = None, **arguments: Any) -> None:
        config = (download_config or tfds.download.DownloadConfig()).replace(try_download_gcs=False)
        tfds.disable_progress_bar()
        # tfds announces a download on standard output, though there is none.
        with contextlib.redirect_stdout(io.StringIO()):
            super().download_and_prepare(download_config=config, **arguments)

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._shards(self.samples)}

    def _shards(self, samples: Sequence[Sample]) -> list[Callable[[], Iterator[Any]]]:
        """One stream of examples, cut into pieces that tfds takes in turn."""
        sizes = [3 * math.prod(tile.size) for s in samples for tile in self.storage.tiles(s)]
        _, counts = np.unique(np.cumsum(sizes) // _SHARD_BYTES, return_counts=True)
        examples = self._generate_examples(samples)
        return [functools.partial(itertools.islice, examples, n) for n in (*counts[:-1], None)]

    def _generate_examples(self, samples: Sequence[Sample]) -> Iterator[tuple[int, dict[str, Any]]]:
        key = 0
        for sample in console.tracked(samples, len(samples), "Preparing"):
            with open_image(sample.picture, self.storage.levels.bands, sample.apply_exif) as raster:
                levels = self.storage.levels.for_image(raster)
                for tile, objects in self.storage.pieces(sample):
                    image = read_window(raster, levels, tile.window, tile.size)
                    place = {"name": sample.name, "window": np.array(tile.window)}
                    yield key, {**place, "image": image, **objects.arrays()}
                    key += 1


def training_storage(sizing: Sizing, levels: Levels, crop_size: int) -> Storage:
    """Tiles with room to place a crop, but small enough to decode for each one."""
    side = max(sizing.image_size, 512, math.ceil(1.25 * crop_size))
    return Storage(sizing, levels, side, min(sizing.object_size, side / 3))


def fingerprint(samples: Sequence[Sample], timestamps: bool = True) -> str:
    """Changes with any label, and with the file size or timestamps of any image."""
    digest = hashlib.sha256()
    for sample in samples:
        status = sample.picture.stat()
        times = (status.st_mtime_ns, status.st_ctime_ns) if timestamps else ()
        digest.update(repr((sample.name, sample.apply_exif, status.st_size, times)).encode())
        # Without timestamps it is saved in checkpoints, so it must not change with a new field.
        saved = sample.corners, sample.labels, sample.ignore
        for array in sample.objects.arrays().values() if timestamps else saved:
            digest.update(array.tobytes())
    return digest.hexdigest()[:24]


def preparation_key(samples: Sequence[Sample], storage: Storage) -> str:
    settings = repr((RotatedObjects.VERSION, dataclasses.asdict(storage), fingerprint(samples)))
    return hashlib.sha256(settings.encode()).hexdigest()[:24]


def prepare(
    samples: Sequence[Sample],
    storage: Storage,
    origin: Path,
    cache: Path,
    key: str | None = None,
    bucket: epath.Path | None = None,
) -> Any:
    """The samples as a tfds data source, built on first use and keyed by what it was made from.

    With a `bucket`, they are fetched from there if another machine built them, or else put there.
    """
    family = cache / hashlib.sha256(bytes(origin.resolve())).hexdigest()[:24]
    folder = family / (key or preparation_key(samples, storage))
    try:
        with locking.held(family, wait=True):
            _make_room(folder)
            return _built(folder, samples, storage, bucket).as_data_source(split="train")
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENOSPC):
            raise
        raise InputError(
            f"{cache}: the prepared images cannot be stored here ({os.strerror(error.errno)}). "
            "Set data.cache, or the variable ROTDET_CACHE, to a writable folder with room."
        ) from None


def _make_room(folder: Path) -> None:
    """Marks `folder` as just used, and removes the preparations that are old or unfinished."""
    folder.mkdir(exist_ok=True)
    os.utime(folder)
    by_last_use = sorted(folder.parent.glob("*/"), key=lambda path: path.stat().st_mtime_ns)
    for unwanted in [*by_last_use[:-_PREPARATIONS_KEPT], *folder.glob("*/incomplete.*")]:
        shutil.rmtree(unwanted)


def _built(
    folder: Path, samples: Sequence[Sample], storage: Storage, bucket: epath.Path | None
) -> RotatedObjects:
    built = folder / RotatedObjects.name / str(RotatedObjects.VERSION)
    uploaded = bucket is not None and (bucket / f"{folder.name}.complete").exists()
    if bucket and uploaded and not built.exists():
        buckets.copy_folder(bucket / folder.name, fetched := built.with_name("incomplete.copy"))
        fetched.rename(built)
    builder = RotatedObjects(samples=samples, storage=storage, data_dir=folder)
    builder.download_and_prepare()
    if bucket and not uploaded:
        buckets.copy_folder(built, bucket / folder.name)
        (bucket / f"{folder.name}.complete").write_text("")
    return builder
