"""Reads a TIFF's first directory: GDAL takes ten times as long, and leaves out the orientation."""

import operator
import os
import struct
from pathlib import Path
from typing import NamedTuple

from rotdet.images.orientation import TAG, Orientation, valid_tag

_WIDTH, _HEIGHT, _COMPRESSION, _BANDS, _GDAL_METADATA = 256, 257, 259, 277, 42112
_STRIP_STARTS, _STRIP_BYTES, _TILE_STARTS, _TILE_BYTES = 273, 279, 324, 325
_INTEGERS = {3: "H", 4: "I", 16: "Q"}
_USUAL_COMPRESSIONS = (1, 5, 7, 8, 32773, 32946)  # None, LZW, JPEG, Deflate, PackBits, Deflate.
_MOST_VALUES = 4096


class FirstPage(NamedTuple):
    orientation: Orientation
    bands: int
    is_plain: bool  # The only page, complete, and stored in a usual way: GDAL need not be asked.


def first_page(path: Path) -> FirstPage:
    with open(path, "rb") as stream:
        header = stream.read(16)
        order = "<" if header.startswith(b"II") else ">"
        is_bigtiff = b"+" in header[2:4]
        count, offset, entry = ("Q", "Q", "HHQ8s") if is_bigtiff else ("H", "I", "HHI4s")

        def read(layout: str) -> tuple[int, ...]:
            return struct.unpack(order + layout, stream.read(struct.calcsize(order + layout)))

        stream.seek(*struct.unpack_from(order + offset, header, struct.calcsize(order + offset)))
        directory = stream.read(min(*read(count), _MOST_VALUES) * struct.calcsize(order + entry))
        (next_page,) = read(offset)
        tags: dict[int, tuple[int, ...]] = {}
        for tag, kind, length, value in struct.iter_unpack(order + entry, directory):
            tags[tag] = ()
            if kind in _INTEGERS and length <= _MOST_VALUES and tag <= _TILE_BYTES:
                layout = f"{length}{_INTEGERS[kind]}"
                if struct.calcsize(order + layout) <= len(value):
                    tags[tag] = struct.unpack_from(order + layout, value)
                else:  # The values are elsewhere, and this is where.
                    stream.seek(*struct.unpack(order + offset, value))
                    tags[tag] = read(layout)
        file_size = stream.seek(0, os.SEEK_END)
    width, height, bands, compression, orientation = (
        (tags.get(tag) or (default,))[0]
        for tag, default in ((_WIDTH, 0), (_HEIGHT, 0), (_BANDS, 1), (_COMPRESSION, 1), (TAG, 1))
    )
    starts = tags.get(_TILE_STARTS, tags.get(_STRIP_STARTS, ()))
    lengths = tags.get(_TILE_BYTES, tags.get(_STRIP_BYTES, ()))
    is_plain = (
        0 < max(map(operator.add, starts, lengths), default=0) <= file_size
        and min(width, height) > 0
        and compression in _USUAL_COMPRESSIONS
        and not next_page
        and _GDAL_METADATA not in tags
    )
    return FirstPage(Orientation(valid_tag(orientation), (width, height)), bands, is_plain)
