"""The images that a folder stands for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rotdet.errors import InputError
from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.outputs import without_drawings, written_by


def is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def images_among(files: Iterable[Path]) -> list[Path]:
    """Without rotdet's own drawings and copies, unless there are no others."""
    found = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    # Some formats put copies of the images beside their labels.
    copies = written_by(found, "predict")
    return [path for path in without_drawings(found) if path not in copies] or found


def with_folders_opened(sources: Any) -> Iterator[Any]:
    """Each source in turn, or for a folder the images below it. `sources` may be one path."""
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        if not is_folder(source):
            yield source
            continue
        from rotdet.labels.discovery import walk  # It imports every label format.

        if not (images := images_among(walk(Path(source)))):
            raise InputError(f"{source}: holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        yield from images
