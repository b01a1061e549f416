"""Reads images: whole with Pillow, or by windows with GDAL."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Num
from PIL import ExifTags, Image, ImageFile, ImageOps

from rotdet.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".pgm", *TIFF_SUFFIXES)
_DEFAULT_MAX_PIXELS = 1_000_000_000
_GDAL_CACHE_BYTES = 256 << 20
_ENDINGS = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND\xaeB`\x82"}

ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image
Pixels = Num[np.ndarray, "height width bands"]


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError) as error:  # Pillow raises SyntaxError for a broken PNG.
        reason = error.__cause__ or error
        raise InputError(
            f"{path}: cannot read this image ({reason}). Replace or remove it."
        ) from None


def _pick_bands(where: object, count: int, bands: Sequence[int], colour: bool) -> list[int]:
    """Which bands to use, counted from 1: one, or three."""
    if bands and count > 1:
        if len(bands) not in (1, 3) or not all(1 <= band <= count for band in bands):
            raise InputError(f"{where}: has {count} bands. Choose one or three from 1 to {count}.")
        return list(bands)
    if count in (1, 3) or colour:
        return [1, 2, 3] if count >= 3 else [1]
    raise InputError(
        f"{where}: has {count} bands. Choose one or three with --bands 3,2,1 "
        "(in training, --set data.bands=3,2,1)."
    )


class ArrayRaster:
    """An image in memory."""

    def __init__(self, pixels: np.ndarray, bands: Sequence[int] = ()) -> None:
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.ndim != 3 or pixels.size == 0 or (pixels.shape[2] > 4 >= len(pixels)):
            raise InputError(f"Expected an image of (height, width, bands), got {pixels.shape}.")
        count = pixels.shape[2]
        chosen = _pick_bands("The array", count, bands, count == 4 and pixels.dtype == np.uint8)
        self._pixels = (
            pixels
            if chosen == [1, 2, 3][:count] and count < 4
            else pixels[..., np.array(chosen) - 1]
        )
        self.size = pixels.shape[1], pixels.shape[0]
        self.dtype = pixels.dtype
        self.nodata = None

    def read(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        return self._pixels[top:bottom, left:right]


class GdalRaster:
    """An image on disk, read a window at a time."""

    def __init__(self, path: Path, source: Any, bands: Sequence[int]) -> None:
        if source.subdatasets:
            raise InputError(
                f"{path}: has {len(source.subdatasets)} pages. "
                "Save the page you want as a file of its own, or the pages as bands of one."
            )
        meanings = [meaning.name for meaning in source.colorinterp]
        colour = meanings[:3] == ["red", "green", "blue"] or meanings[1:] == ["alpha"]
        self._path, self._source = path, source
        self._bands = _pick_bands(path, source.count, bands, colour)
        self._palette = None
        if meanings[0] == "palette":
            self._palette = np.array([rgba[:3] for rgba in source.colormap(1).values()], np.uint8)
        self.size = source.width, source.height
        self.dtype = np.dtype(source.dtypes[0] if self._palette is None else np.uint8)
        self.nodata = source.nodata

    def read(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        with _naming(self._path):
            pixels = self._source.read(self._bands, window=((top, bottom), (left, right)))
        return np.moveaxis(pixels, 0, -1) if self._palette is None else self._palette[pixels[0]]


Raster = ArrayRaster | GdalRaster


@contextlib.contextmanager
def open_gdal(path: Path) -> Iterator[Any]:
    import rasterio

    # Only these drivers: others, such as VRT, would open whatever files or URLs they name.
    driver = "PNG" if path.suffix.lower() == ".png" else "GTiff"
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        with _naming(path), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            source = rasterio.open(path.absolute(), driver=driver)
        with source:
            yield source


def _open_pillow(path: Path) -> ImageFile.ImageFile:
    Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below real scenes; ours follows.
    image = Image.open(path, formats=["JPEG", "PNG", "BMP", "WEBP", "PPM"])
    limit = int(float(os.environ.get("ROTDET_MAX_PIXELS", _DEFAULT_MAX_PIXELS)))
    if image.width * image.height > limit:
        image.close()
        raise InputError(
            f"{path}: {image.width} x {image.height} is over the limit of {limit:,} pixels. "
            "Save it as a TIFF, which has no limit, or raise ROTDET_MAX_PIXELS."
        )
    return image


def _orientation(image: Image.Image) -> int:
    # Asking a PNG without an EXIF header for its EXIF would decode all of it.
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """The stored width and height, and the EXIF orientation (5 to 8 exchange the two)."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        with open_gdal(path) as source:
            return (source.width, source.height), 1
    with _naming(path), _open_pillow(path) as image:
        return image.size, _orientation(image)


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height after EXIF rotation."""
    (width, height), orientation = read_header(path)
    return (height, width) if orientation > 4 else (width, height)


def _is_16_bit(image: ImageFile.ImageFile) -> bool:
    return ";16" in str(image.tile[:1])


def may_be_deep(path: Path) -> bool:
    """False if the header alone shows that an image has 8 bits."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        return True
    with _naming(path), _open_pillow(path) as image:
        return image.mode in ("I", "F") or _is_16_bit(image)


def _true_colours(image: Image.Image) -> np.ndarray:
    if image.mode in ("L", "RGB", "I", "I;16", "F"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))[..., :3]


def _decode(path: Path, apply_exif: bool) -> np.ndarray | None:
    """The pixels, or None for a 16-bit colour PNG, which Pillow would cut to its top byte."""
    with _naming(path), _open_pillow(path) as image:
        if image.format == "PNG" and image.mode != "I;16" and _is_16_bit(image):
            return None
        if apply_exif and _orientation(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        return _true_colours(image)


@contextlib.contextmanager
def open_image(
    image: ImageSource, bands: Sequence[int] = (), apply_exif: bool = True
) -> Iterator[Raster]:
    """A path or an array as a raster of one or three bands."""
    if not isinstance(image, str | os.PathLike):
        pixels = _true_colours(image) if isinstance(image, Image.Image) else np.asarray(image)
        yield ArrayRaster(pixels, bands)
        return
    path = Path(image)
    decoded = None if path.suffix.lower() in TIFF_SUFFIXES else _decode(path, apply_exif)
    if decoded is not None:
        yield ArrayRaster(decoded, bands if max(bands, default=0) <= 3 else ())
        return
    with open_gdal(path) as source:
        yield GdalRaster(path, source, bands)


def check_complete(path: Path) -> None:
    """Raises for a truncated image, decoding it only if it lacks its format's ending."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        with open_gdal(path) as source, _naming(path):
            source.read(window=((source.height - 1, source.height), (0, source.width)))
        return
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 16))
        tail = stream.read()
    if path.suffix.lower() not in _ENDINGS or not tail.endswith(_ENDINGS[path.suffix.lower()]):
        _decode(path, apply_exif=False)
