"""Reads the frames of a video file, and writes frames as one."""

import contextlib
import errno
import math
import os
import re
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from rotdet.errors import InputError
from rotdet.images.pixels import RGB

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ogv", ".mxf", ".h264", ".h265", ".hevc"),
)
# How each kind of file begins, by the name of FFmpeg's reader. None of these readers opens any
# other file. Those of playlists do, and FFmpeg chooses by content, whatever the suffix.
_SIGNATURES = {
    "mov": rb"....(ftyp|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
    "asf": rb"\x30\x26\xb2\x75",
    "flv": rb"FLV\x01",
    "mpegts": rb".{0,191}G(.{187}G.{187}G|.{191}G.{191}G)",
    "mpeg,mpegvideo,h264,hevc": rb"\0\0\0?\x01",
    "ogg": rb"OggS",
    "mxf": rb"\x06\x0e\x2b\x34",
}
_FFMPEG_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_MOST_PIXELS = 8192**2  # Twice those of an 8K frame.
_MOST_FAILED_READS = 2000  # In a row. OpenCV reports a damaged frame just as it does the end.
_USUAL_RATE, _HIGHEST_RATE = 25, 600

_opening = threading.Lock()


class Frame(NamedTuple):
    number: int  # Counted from 0, among those that can be read.
    time: float  # Seconds since the first frame.
    pixels: RGB


def _container(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(1024)
    return next((name for name, s in _SIGNATURES.items() if re.match(s, start, re.DOTALL)), None)


def is_video(path: Path) -> bool:
    """By its suffix, but for those that TypeScript also uses."""
    if path.suffix.lower() in (".ts", ".mts"):
        return path.is_file() and _container(path) is not None
    return path.suffix.lower() in VIDEO_SUFFIXES


def _opencv_path(path: Path) -> str:
    """Absolute, so that a name such as `concat:a.mp4` is not taken for a URL."""
    text = str(path.absolute())
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{text}: a video's path must be valid Unicode. Rename it or its folder.")
    return text


@contextlib.contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    with _opening:  # OpenCV takes FFmpeg's options only from the environment.
        before = os.environ.get(_FFMPEG_OPTIONS)
        allowed = f"format_whitelist;{','.join(_SIGNATURES)}|protocol_whitelist;file"
        os.environ[_FFMPEG_OPTIONS] = allowed
        try:
            capture = cv2.VideoCapture(_opencv_path(path), cv2.CAP_FFMPEG)
        finally:
            del os.environ[_FFMPEG_OPTIONS]
            if before is not None:
                os.environ[_FFMPEG_OPTIONS] = before
    try:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # The default differs between versions.
        yield capture
    finally:
        capture.release()


def _part_length(container: str, header: bytes) -> int:
    """The bytes in the outermost part of a file that begins with `header`, or 0 if not given."""
    if container == "mov":
        length = int.from_bytes(header[:4])
        return int.from_bytes(header[8:16]) if length == 1 else length
    if container == "avi":
        return 8 + int.from_bytes(header[4:8], "little")
    if container == "asf" and header[1:4] == b"\x26\xb2\x75":  # Its header, or its data.
        return int.from_bytes(header[16:24], "little")
    if container == "matroska" and len(header) > 4:
        width = 9 - header[4].bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(header[4 : 4 + width]) & unknown
        return 0 if length == unknown else 4 + width + length
    return 0


def _lacks_its_end(file: BinaryIO, container: str) -> bool:
    """Whether a file is shorter than it says, or ends in the zeros of an unfinished download."""
    size, position = file.seek(0, os.SEEK_END), 0
    file.seek(max(0, size - 4096))
    if not any(file.read()):
        return True
    if container == "mpegts":
        # It states no length, but is all packets that begin with G, some after a 4-byte stamp.
        file.seek(max(0, size - 4 * 192))
        end = file.read()
        return not any(set(end[-188::-step]) == set(b"G") for step in (188, 192))
    while position < size:
        file.seek(position)
        if (length := _part_length(container, file.read(24))) < 8:
            return False
        position += length
    return position > size


class Video:
    """A video file. Iterating gives each frame as an RGB array, turned as a player shows it.

    A damaged file gives the frames that can be read, and then raises `InputError`.

    Attributes:
        rate: Frames per second.
        length: The number of frames that the file states, which is rough in some, or else 0.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"{path}: no such file.")
        try:
            container = _container(self.path)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
        if container is None:
            raise InputError(f"{path}: is not a video. If it is a playlist, give the videos in it.")
        self._container = container
        with _capture(self.path) as capture:
            sides = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            if math.prod(sides) > _MOST_PIXELS:
                raise InputError(f"{path}: its frames exceed {_MOST_PIXELS:,} pixels. Shrink them.")
            rate, length = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            if not any(capture.grab() for _ in range(_MOST_FAILED_READS)):
                raise InputError(
                    f"{path}: has no frame that can be read. It may be cut short or hold only "
                    "sound. If it plays, save it again as an MP4 file with H.264."
                )
        # A file that states no rate gives that of its clock, such as 1,000 or 90,000.
        self.rate = rate if 0.001 < rate <= _HIGHEST_RATE else _USUAL_RATE
        self.length = int(length) if 0 < length < 2**31 else 0

    def __iter__(self) -> Iterator[RGB]:
        return (frame.pixels for frame in self.frames())

    def frames(self) -> Generator[Frame]:
        """Each frame with its number and time."""
        count, failures, time, first_stamp, damaged_at = 0, 0, 0.0, 0.0, None
        with _capture(self.path) as capture:
            while failures < _MOST_FAILED_READS:
                was_read, pixels = capture.read()
                if not was_read:
                    failures += 1
                    continue
                if failures and damaged_at is None:
                    damaged_at = time
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                if count == 0:
                    first_stamp = stamp
                elif stamp > 0 and stamp - first_stamp > time - 1:
                    time = stamp - first_stamp
                else:  # The frame has no time stamp, or the clock began again in joined files.
                    time += 1 / self.rate
                yield Frame(count, time, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
                count, failures = count + 1, 0
        if fault := self._fault(count, time, damaged_at):
            raise InputError(f"{self.path}: {fault}. Copy it again from its source.")

    def _fault(self, count: int, last_time: float, damaged_at: float | None) -> str | None:
        # A whole video has fewer frames than it states if it was trimmed or its sound runs on.
        # FFmpeg gives some kinds the length of whatever is left of them.
        if count < self.length or self._container in ("mpegts", "asf"):
            with self.path.open("rb") as file:
                if _lacks_its_end(file, self._container):
                    return f"is cut short at {last_time:.2f} s, after {count} frames"
        if damaged_at is not None:
            return f"is damaged near {damaged_at:.2f} s, and {count} of its frames could be read"
        # An AVI file's count is right to within a few frames, and it has no stamps to show a gap.
        if self._container == "avi" and last_time * self.rate + 4 < self.length:
            return f"is damaged, and {count} of its {self.length} frames could be read"
        return None

    def frames_at(self, shares: Iterable[float]) -> Generator[RGB]:
        """The frames at about these shares of its length, without those that cannot be found."""
        with _capture(self.path) as capture:
            for number in dict.fromkeys(int(share * self.length) for share in shares):
                capture.set(cv2.CAP_PROP_POS_FRAMES, number)
                was_read, pixels = capture.read()
                if was_read:
                    yield cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


@contextlib.contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[[RGB], None]]:
    """Yields `add(frame)`. The video is MPEG-4, as OpenCV's wheels cannot encode H.264."""
    writer, size, count = cv2.VideoWriter(), (0, 0), 0

    def add(pixels: RGB) -> None:
        nonlocal size, count
        # The sides must be even. OpenCV would cut off a row or a column.
        bottom, right = (side % 2 for side in pixels.shape[:2])
        pixels = np.pad(pixels, ((0, bottom), (0, right), (0, 0)), "edge")
        if count == 0:
            size = pixels.shape[1], pixels.shape[0]
            # MPEG-4 holds a rate as a fraction whose numerator is less than 65,536.
            held = round(rate, 3 if rate < 65 else 2)
            writer.open(_opencv_path(path), cv2.CAP_FFMPEG, writer.fourcc(*"mp4v"), held, size)
        if not writer.isOpened():
            raise OSError(errno.EIO, "OpenCV could not start a video there")
        writer.write(cv2.cvtColor(cv2.resize(pixels, size), cv2.COLOR_RGB2BGR))
        count += 1

    try:
        yield add
    finally:
        writer.release()
    with _capture(path) as capture:  # OpenCV raises nothing when it cannot write.
        if capture.get(cv2.CAP_PROP_FRAME_COUNT) < count:
            raise OSError(errno.ENOSPC, "the video is incomplete, as when the disk is full")
