"""What a label format is, and what its reader fills in."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType

import numpy as np

from rotdet import geometry
from rotdet.data.records import Problem
from rotdet.errors import InputError

MAX_FILE_BYTES = 2 << 30


class LabelError(InputError):
    """A fault in a label file. Whoever catches it adds the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class LabelFile:
    """A file being read, and the problems found in it.

    A `LabelError` inside `with file.at(line):` is recorded, and reading goes on.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self._content = path, content
        self.problems: list[Problem] = []
        self.line: int | None = None

    @property
    def content(self) -> bytes:
        if self._content is None:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise LabelError("is over the limit of 2 GB for a label file. Split it.")
            self._content = self.path.read_bytes()
        return self._content

    @functools.cached_property
    def text(self) -> str:
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = self.content.count(b"\n", 0, error.start) + 1
            raise LabelError("is not UTF-8 text. Save it as UTF-8.", line) from None

    def note(self, message: str, line: int | None = None) -> None:
        self.problems.append(Problem(self.path, line, message))

    def at(self, line: int | None) -> "LabelFile":
        self.line = line
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if isinstance(error, LabelError):
            self.problems.append(Problem(self.path, error.line or self.line, str(error), True))
        self.line = None
        return isinstance(error, LabelError)

    def raise_problems(self) -> None:
        for problem in self.problems:
            if problem.fatal:
                raise InputError(str(problem))


@dataclasses.dataclass(eq=False)
class ImageLabels:
    """The objects that a file lists for one image."""

    file: LabelFile
    image: Path  # As the labels name it; its suffix need not be the image's.
    size: tuple[int, int] | None = None
    normalised: bool = False
    classes: Sequence[str] = ()  # Those the file declares, used or not.
    outlines: list[Sequence[float]] = dataclasses.field(default_factory=list)
    names: list[str] = dataclasses.field(default_factory=list)
    ignore: list[bool] = dataclasses.field(default_factory=list)
    lines: list[int | None] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def named_after(cls, file: LabelFile) -> "ImageLabels":
        return cls(file, Path(file.path.name))

    @property
    def shares_file(self) -> bool:
        """Whether its file names the image, as COCO's does, rather than being named after it."""
        return self.image.suffix != self.file.path.suffix

    def add(self, outline: Sequence[float], name: str, ignore: bool = False) -> None:
        """Adds an object at the file's current line. `outline` is x1, y1, x2, y2 and so on."""
        if not name:
            raise LabelError("an object has no class name. Give it one.")
        if len(outline) % 2 or not outline:
            raise LabelError(f"an outline has {len(outline)} numbers; expected x and y pairs.")
        if not abs(sum(outline)) < 1e12:
            raise LabelError("a coordinate is not a finite number of pixels. Correct it.")
        self.outlines.append(outline)
        self.names.append(name)
        self.ignore.append(ignore)
        self.lines.append(self.file.line)


@dataclasses.dataclass(frozen=True)
class Format:
    suffix: str
    recognises: Callable[[Sequence[LabelFile]], bool]  # Given some of the files with that suffix.
    read: Callable[[LabelFile], Iterable[ImageLabels]]
    protocol: str = "area"
    classes: Sequence[str] = ()  # If given, no other class is accepted.
    apply_exif: bool = True
    select: Callable[[list[Path]], list[Path]] = list  # Drops files that are not its labels.
    is_background: Callable[[Path], bool] = lambda image: False  # For an image with no labels.


def containing(marker: bytes) -> Callable[[Sequence[LabelFile]], bool]:
    return lambda files: any(marker in file.content.lower() for file in files)


def box_outline(cx: float, cy: float, w: float, h: float, theta: float) -> list[float]:
    if w < 0 or h < 0:
        raise LabelError(f"a box is {w:g} by {h:g}; its sides cannot be negative.")
    return geometry.to_corners([cx, cy, w, h, theta]).ravel().tolist()


def upright_outline(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]


def radians(angle: float) -> float:
    if abs(angle) > 2 * math.pi + 0.01:
        raise LabelError(f"an angle is {angle:g}, but this format is in radians. Convert it.")
    return angle


def coordinates(corners: np.ndarray, digits: int = 6) -> Iterator[list[str]]:
    """Each quadrilateral's eight numbers as text, with no exponent and no trailing zeros."""
    for row in corners.reshape(-1, 8).round(digits):
        yield [
            str(int(x)) if x.is_integer() else f"{x:.{digits}f}".rstrip("0") for x in row.tolist()
        ]
