"""Opens an image with GDAL, which left to itself would also open any file or URL that it names."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rotdet.errors import InputError

# By a file's first bytes. Other drivers, such as VRT, are made of references to other files.
_DRIVERS = {
    b"II": "GTiff",
    b"MM": "GTiff",
    b"\x89P": "PNG",
    b"\xff\xd8": "JPEG",
    b"BM": "BMP",
    b"RI": "WEBP",
    b"P5": "PNM",
    b"P6": "PNM",
}
_CACHE_BYTES = 256 << 20


def unreadable(path: Path, reason: object) -> InputError:
    return InputError(f"{path}: cannot read this image ({reason}). Replace or remove it.")


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns a decoder's error into one that names the image."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Decoders raise a dozen kinds, depending on where the damage is.
        reason = getattr(error, "strerror", None) or "it is damaged, or not an image"
        raise unreadable(path, reason) from error


def sidecars(path: Path) -> list[Path]:
    """The text files beside an image that place it on a map: GDAL's own, and a world file."""
    suffix = path.suffix
    endings = (f"{suffix}.aux.xml", f"{suffix[:2]}{suffix[-1:]}w".lower(), f"{suffix}w", ".wld")
    stem = str(path).removesuffix(suffix)
    # Only one spelling of each: on Windows and macOS both name the same file.
    spellings = ((stem + ending, stem + ending.upper()) for ending in dict.fromkeys(endings))
    return [Path(file) for pair in spellings if (file := next(filter(os.path.isfile, pair), None))]


def with_sidecars(path: Path, name: str) -> Iterator[tuple[str, Path]]:
    """The new name of each file to copy, so that a copy called `name` keeps its place and mask."""
    yield name, path
    for file in (*sidecars(path), *filter(Path.is_file, [Path(f"{path}.msk")])):
        yield name.removesuffix(path.suffix) + file.name.removeprefix(path.stem), file


@contextlib.contextmanager
def _opened(path: Path, listing: str, **options: Any) -> Iterator[Any]:
    import rasterio

    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN=listing):
        with naming(path), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            with path.open("rb") as stream:
                driver = _DRIVERS[stream.read(2)]
            source = rasterio.open(path.absolute(), driver=driver, **options)
        with source:
            yield source


@contextlib.contextmanager
def open_pixels(path: Path) -> Iterator[Any]:
    """A rasterio data set that sees no other file, and skips the slow look-up of its CRS."""
    with _opened(path, "EMPTY_DIR", GEOREF_SOURCES="NONE") as source:
        if "OVERVIEW_FILE" in map(str.upper, source.tags(ns="OVERVIEWS")):
            raise unreadable(path, "it names another file as its overviews")
        yield source


def open_description(path: Path) -> contextlib.AbstractContextManager[Any]:
    """A rasterio data set that also sees its `sidecars`, for its place and not its pixels."""
    # GDAL would also open an .aux file, with whichever driver its content asks for.
    names = (name + ending for name in (path.name, path.stem) for ending in (".aux", ".AUX"))
    looks_around = sidecars(path) and not any(path.with_name(name).exists() for name in names)
    return _opened(path, "TRUE" if looks_around else "EMPTY_DIR")
