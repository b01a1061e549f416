"""Parquet shards with one example in each row group, so that any example can be read alone.

tfds has two formats with random access. ArrayRecord has no build for Windows, and tfds's own
reader of Parquet loads a whole split into memory.
"""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import tensorflow_datasets as tfds
from pyarrow import parquet
from tensorflow_datasets.core.data_sources import base

_SCHEMA = pa.schema([("data", pa.binary())])  # As tfds writes it.


class ShardWriter(tfds.core.writer.ExampleWriter):
    """Photographs hardly shrink without loss, and unpacking them took half of a crop's time."""

    def write(self, path: Any, examples: Iterable[tuple[Any, bytes]]) -> None:
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with parquet.ParquetWriter(os.fspath(path), _SCHEMA, **plain) as writer:
            for _, example in examples:
                writer.write_table(pa.table([[example]], _SCHEMA))


class _RowGroups:
    """Each read opens its file anew, so threads and processes share nothing."""

    def __init__(self, places: list[tuple[str, int]]) -> None:
        self._places = places
        self._footers: dict[str, parquet.FileMetaData] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> memoryview:
        path, row = self._places[index]
        with parquet.ParquetFile(path, metadata=self._footers.get(path), pre_buffer=False) as shard:
            self._footers[path] = shard.metadata
            return memoryview(shard.read_row_group(row, use_threads=False)[0][0].as_buffer())

    def __getitems__(self, indices: Iterable[int]) -> list[memoryview]:
        return [self[index] for index in indices]


@dataclasses.dataclass(repr=False)
class ShardSource(base.BaseDataSource):
    def __post_init__(self) -> None:
        self.data_source = _RowGroups(
            [
                (part.filename, row)
                for part in base.file_instructions(self.dataset_info, self.split)
                for row in range(part.skip, part.skip + part.take)
            ]
        )
