"""Recognises an image by its content, wherever it is copied and whatever it is called."""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path

from rotdet.data.records import Sample

_PIECES, _PIECE_BYTES = 64, 4096


def identity(image: Path) -> str:
    """The file's size, and a digest of evenly spread pieces of it."""
    size, digest = image.stat().st_size, hashlib.sha256()
    with image.open("rb") as stream:
        for start in range(0, size, max(_PIECE_BYTES, size // _PIECES)):
            stream.seek(start)
            digest.update(stream.read(_PIECE_BYTES))
    return f"{size}-{digest.hexdigest()[:16]}"


def identities(samples: Iterable[Sample]) -> list[str]:
    return [identity(sample.image) for sample in samples if sample.image]


def recognised(samples: Iterable[Sample], known: Collection[str]) -> set[Sample]:
    """The samples whose image has one of the `known` identities."""
    known, sizes = set(known), {one.partition("-")[0] for one in known}
    return {
        sample
        for sample in samples
        if sample.image
        and str(sample.image.stat().st_size) in sizes  # Which spares reading most others.
        and identity(sample.image) in known
    }
