"""Reads images: whole with Pillow, or by windows with GDAL."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Num
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, PpmImagePlugin
from PIL.ImageFile import ImageFile
from PIL.WebPImagePlugin import WebPImageFile

from rotdet.errors import InputError
from rotdet.images import gdal, tiff
from rotdet.images.orientation import TAG, Orientation, valid_tag

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".pgm", *TIFF_SUFFIXES)
_DEFAULT_MAX_PIXELS = 1_000_000_000
# The first and last bytes of a whole JPEG and a whole PNG.
_ENDINGS = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}
# By a file's first bytes. `Image.open` would apply Pillow's size limit, which real scenes exceed
# and which can only be lifted for the whole process.
_DECODERS: dict[bytes, type[ImageFile]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImageFile,
}

ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image
Pixels = Num[np.ndarray, "height width bands"]


def _pick_bands(where: object, count: int, bands: Sequence[int], last_is_extra: bool) -> list[int]:
    """Which bands to use, counted from 1: one, or three."""
    if count == 1 or (not bands and (count == 3 or last_is_extra)):
        return [1, 2, 3] if count >= 3 else [1]
    if len(bands) in (1, 3) and all(1 <= band <= count for band in bands):
        return list(bands)
    chosen = f", so {','.join(map(str, bands))} cannot be used" if bands else ""
    example = "1,2,3" if count >= 3 else "1"
    raise InputError(
        f"{where}: has {count} bands{chosen}. Choose one or three, as in --bands {example} "
        f"(in training, --set data.bands={example})."
    )


class ArrayRaster:
    """An image in memory: the caller's own, or a decoded `file`."""

    bits = None

    def __init__(
        self, pixels: np.ndarray, bands: Sequence[int] = (), file: Path | None = None
    ) -> None:
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if (
            pixels.ndim != 3
            or pixels.size == 0
            or pixels.shape[2] > 4 >= len(pixels)
            or pixels.dtype.kind not in "biufc"
        ):
            raise InputError(
                f"Expected an image as numbers of (height, width, bands), got {pixels.shape}."
            )
        count = pixels.shape[2]
        has_alpha = count in ((2, 4) if file else (4,)) and pixels.dtype == np.uint8
        chosen = np.array(_pick_bands(file or "The array", count, bands, has_alpha)) - 1
        self._pixels = pixels if np.array_equal(chosen, range(count)) else pixels[..., chosen]
        self.size = pixels.shape[1], pixels.shape[0]
        self.dtype, self.file = pixels.dtype, file

    def read(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        return self._pixels[top:bottom, left:right]


def _chosen_bands(path: Path, source: Any, bands: Sequence[int]) -> list[int]:
    meanings = [meaning.name for meaning in source.colorinterp]
    is_picture = meanings[:3] == ["red", "green", "blue"] or meanings[1:] == ["alpha"]
    return _pick_bands(path, source.count, bands, is_picture)


class GdalRaster:
    """An image on disk, read a window at a time. Past 8 bits, pixels without data are NaN."""

    def __init__(
        self, file: Path, source: Any, bands: Sequence[int], orientation: Orientation, mask: Any
    ) -> None:
        self.file, self._source, self._orientation, self._mask = file, source, orientation, mask
        self._bands = _chosen_bands(file, source, bands)
        self.size = orientation.size
        self.dtype = np.dtype(source.dtypes[0].replace("complex_int16", "complex64"))
        # How many bits of each number are used, where the file says so.
        self.bits = int(source.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0)) or None
        self._largest = 2 ** (self.bits or 8 * self.dtype.itemsize) - 1
        self._inverted = self.dtype.kind == "u" and "MINISWHITE" in source.tags(
            ns="IMAGE_STRUCTURE"
        )
        self._colours = None
        if source.colorinterp[0].name == "palette":
            self._colours = np.array([rgba[:3] for rgba in source.colormap(1).values()], np.uint8)
            self.dtype, self._inverted = self._colours.dtype, False
        elif self._largest < 255:
            self._colours = np.linspace(0, 255, self._largest + 1).round().astype(np.uint8)[:, None]
        self._nodata = source.nodata
        if self.dtype != np.uint8 and gdal.sidecars(file):
            with gdal.open_description(file) as described:
                self._nodata = described.nodata
        flags = {flag.name for flag in source.mask_flag_enums[0]}
        alpha_is_data = "alpha" in flags and source.count in self._bands
        self._has_mask = "per_dataset" in flags and not alpha_is_data

    def read(self, left: int, top: int, right: int, bottom: int) -> Pixels:
        corners = self._orientation.stored_points(np.array([[left, top], [right, bottom]]))
        columns, rows = np.sort(corners.T).tolist()
        with gdal.naming(self.file):
            stored = np.moveaxis(self._source.read(self._bands, window=(rows, columns)), 0, -1)
            pixels = self._largest - stored if self._inverted else stored
            if self._colours is not None:
                pixels = self._colours[pixels[..., 0]]
            if self.dtype != np.uint8 and (missing := self._missing(stored, (rows, columns))).any():
                pixels = np.where(missing[..., None], np.float32("nan"), pixels)
        return self._orientation.upright_pixels(pixels)

    def _missing(self, stored: Pixels, window: tuple[list[int], list[int]]) -> np.ndarray:
        if self._mask is not None:
            return self._mask.read(1, window=window) == 0
        if self._has_mask:
            return self._source.read_masks(1, window=window) == 0
        return np.array(False) if self._nodata is None else (stored == self._nodata).all(axis=-1)


Raster = ArrayRaster | GdalRaster


def _check_size(path: Path, width: int, height: int) -> None:
    limit = int(float(os.environ.get("ROTDET_MAX_PIXELS", _DEFAULT_MAX_PIXELS)))
    if width * height > limit:
        raise InputError(
            f"{path}: {width} x {height} is over the limit of {limit:,} pixels. "
            "Save it as a TIFF, which has no limit, or raise ROTDET_MAX_PIXELS."
        )


@contextlib.contextmanager
def _open_pillow(path: Path) -> Iterator[ImageFile | None]:
    """The image with only its header read, or None for a TIFF."""
    with gdal.naming(path), path.open("rb") as stream:
        start = stream.peek(2)[:2]
        if start in (b"II", b"MM"):
            yield None
            return
        image = _DECODERS.get(start, PpmImagePlugin.PpmImageFile)(stream)
        _check_size(path, *image.size)
        yield image


def _exif_orientation(image: Image.Image) -> Orientation:
    # Asking a PNG without an EXIF header for its EXIF would decode all of it.
    tag = image.getexif().get(TAG) if "exif" in image.info else 1
    return Orientation(valid_tag(tag), image.size)


def _tiff_orientation(path: Path, source: Any) -> Orientation:
    if pages := len(source.tags(ns="SUBDATASETS")) // 2:
        raise InputError(
            f"{path}: has {pages} pages. "
            "Save the page you want as a file of its own, or the pages as bands of one."
        )
    with gdal.naming(path):
        return Orientation(tiff.first_page(path).orientation.tag, (source.width, source.height))


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """The stored width and height, and the orientation tag (5 to 8 exchange the two)."""
    with _open_pillow(path) as image:
        if image is not None:
            return image.size, _exif_orientation(image).tag
        if (page := tiff.first_page(path)).is_plain:
            return page.orientation.stored_size, page.orientation.tag
    with gdal.open_pixels(path) as source:
        tag, size = _tiff_orientation(path, source)
    return size, tag


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height after EXIF rotation."""
    size, tag = read_header(path)
    return Orientation(tag, size).size


def _is_16_bit_colour(image: ImageFile) -> bool:
    """Pillow would keep only the top 8 bits of these."""
    if image.format == "PPM":
        return image.mode == "RGB" and "65535" in str(image.tile[0].args)
    return image.format == "PNG" and image.mode != "I;16" and ";16" in str(image.tile[0].args)


def _true_colours(image: Image.Image) -> np.ndarray:
    if image.mode in ("L", "LA", "RGB", "RGBA", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))[..., :3]


@contextlib.contextmanager
def open_image(
    image: ImageSource, bands: Sequence[int] = (), apply_exif: bool = True
) -> Iterator[Raster]:
    """A path or an array as a raster of one or three bands."""
    if not isinstance(image, str | os.PathLike):
        if isinstance(image, Image.Image):
            image = _true_colours(image.convert("L") if image.mode == "LA" else image)
        yield ArrayRaster(np.asarray(image), bands)
        return
    path, pixels = Path(image), None
    with _open_pillow(path) as header:
        orientation = None if header is None else _exif_orientation(header)
        if header is not None and not _is_16_bit_colour(header):
            pixels = _true_colours(header)
    del header  # It holds a second copy of the pixels.
    if orientation and pixels is not None:
        yield ArrayRaster(orientation.upright_pixels(pixels) if apply_exif else pixels, bands, path)
        return
    with contextlib.ExitStack() as files:
        source = files.enter_context(gdal.open_pixels(path))
        orientation = orientation or _tiff_orientation(path, source)
        mask_file = path.with_name(f"{path.name}.msk")
        mask = files.enter_context(gdal.open_pixels(mask_file)) if mask_file.exists() else None
        with gdal.naming(path):
            turn = orientation if apply_exif else orientation._replace(tag=1)
            raster = GdalRaster(path, source, bands, turn, mask)
        yield raster


def _has_its_ending(path: Path) -> bool:
    with gdal.naming(path), open(path, "rb", buffering=0) as stream:
        ending = _ENDINGS.get(stream.read(2), b"")
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - len(ending)))
        return bool(ending) and stream.read(len(ending)) == ending


def check_complete(path: Path, bands: Sequence[int] | None = None) -> None:
    """Raises for a truncated image, decoding it only if it lacks its format's ending.

    Given `bands`, even none, it also raises if they do not suit the image.
    """
    has_ending = _has_its_ending(path)
    if has_ending and not bands:
        return
    with _open_pillow(path) as image:
        if image is not None:
            if bands:
                _pick_bands(path, 3 if image.mode == "P" else len(image.getbands()), bands, True)
            if not has_ending:
                image.load()
            return
        if (page := tiff.first_page(path)).is_plain and page.bands in (1, 3) and not bands:
            return
    with gdal.open_pixels(path) as source, gdal.naming(path):
        _, (width, height) = _tiff_orientation(path, source)
        if bands is not None:
            _chosen_bands(path, source, bands)
        source.read(window=((height - 1, height), (width - 1, width)))
