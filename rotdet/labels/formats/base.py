"""What a label format is, what its reader fills in, and what its writer is given."""

import dataclasses
import functools
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from rotdet.data.objects import Objects
from rotdet.data.records import Problem, Sample
from rotdet.errors import InputError
from rotdet.images.rasters import IMAGE_SUFFIXES

MAX_FILE_BYTES = 2 << 30


class LabelError(InputError):
    """A fault in a label file. Whoever catches it adds the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class LabelFile:
    """A file being read, and the problems found in it.

    A `LabelError` inside `with file.at(line):` is recorded, and reading goes on. Where lines say
    little, as in JSON, `file.at(None, "annotation 7")` names the place instead.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self._content = path, content
        self.problems: list[Problem] = []
        self.line: int | None = None
        self._place = ""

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

    def lines(self) -> list[str]:
        """The lines without the spaces around them. A fault is raised at once."""
        lines = []
        with self.at(None):
            lines = [line.strip() for line in self.text.rstrip().splitlines()]
        self.raise_problems()
        return lines

    def note(self, message: str, line: int | None = None, fatal: bool = False) -> None:
        message = f"{self._place}: {message}" if self._place else message
        self.problems.append(Problem(self.path, line or self.line, message, fatal))

    def at(self, line: int | None, place: str = "") -> "LabelFile":
        self.line, self._place = line, place
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if isinstance(error, LabelError):
            self.note(str(error), error.line, fatal=True)
        self.line, self._place = None, ""
        return isinstance(error, LabelError)

    def raise_problems(self, hint: str = "") -> None:
        for problem in self.problems:
            if problem.fatal:
                raise InputError(f"{problem}{hint}")


@dataclasses.dataclass(eq=False)
class ImageLabels:
    """The objects that a file lists for one image."""

    file: LabelFile
    image: Path  # As the labels name it; its suffix need not be the image's.
    size: tuple[int, int] | None = None
    normalised: bool = False  # Outlines are in fractions of the image's size.
    classes: Sequence[str] = ()  # Those the file declares, used or not.
    outlines: list[Sequence[float]] = dataclasses.field(default_factory=list)
    names: list[str] = dataclasses.field(default_factory=list)
    lines: list[int | None] = dataclasses.field(default_factory=list)
    # For any other field of `Objects`: the values that were given, by the object's index.
    fields: dict[str, dict[int, Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def named_after(cls, file: LabelFile, prefix: str = "") -> "ImageLabels":
        """For `a.jpg`, a file may be `a.txt`, `a.jpg.txt` or `a.txt.txt`, after a `prefix`."""
        stem, _, suffix = file.path.name.rpartition(".")
        if stem.lower().endswith((*IMAGE_SUFFIXES, f".{suffix.lower()}")):
            stem = stem.rpartition(".")[0]
        if stem.lower().startswith(prefix):
            stem = stem[len(prefix) :]
        return cls(file, Path(f"{stem}.{suffix}"))

    @property
    def shares_file(self) -> bool:
        """Whether its file names the image, as COCO's does, rather than being named after it."""
        return self.image.suffix != self.file.path.suffix

    def add(self, outline: Sequence[float], name: str, ignore: bool = False, **fields: Any) -> None:
        """Adds an object at the file's current line. `outline` is x1, y1, x2, y2 and so on.

        `fields` are its values for other fields of `Objects`; None leaves a field blank.
        """
        if not name:
            raise LabelError("an object has no class name. Give it one.")
        if len(outline) % 2 or not len(outline):
            raise LabelError(f"an outline has {len(outline)} numbers; expected x and y pairs.")
        if not sum(map(abs, outline)) < 1e12:
            raise LabelError("a coordinate is not a finite number of pixels. Correct it.")
        if ignore:
            fields["ignore"] = True
        for field, value in fields.items():
            if value is not None:
                self.fields.setdefault(field, {})[len(self.names)] = value
        self.outlines.append(outline)
        self.names.append(name)
        self.lines.append(self.file.line)


@dataclasses.dataclass(frozen=True, eq=False)
class OutputImage(Sample):
    """A sample to be written, and its place in the output."""

    folder: str = ""  # Its split's folder, with a final "/", if there are splits.
    file: str = ""  # Where its image is, from that folder: mostly images/<name>.
    predicted: bool = False

    @property
    def has_headings(self) -> bool:
        """Whether a detector found the fronts. A label's first edge may mean nothing."""
        return self.predicted and bool(self.objects.has_front.any())


# Text, bytes, a file to copy, or a function that writes to the path that it is given.
type Content = str | bytes | Path | Callable[[Path], object]
type Files = Iterator[tuple[str, Content]]  # Named relative to the output, as in "labels/a.txt".


@dataclasses.dataclass(frozen=True)
class Writer:
    """`labels` and `results` take `OutputImage`s and class names, and yield `Files`."""

    labels: Callable[..., Files] | None = None  # One split of a data set, without its images.
    results: Callable[..., Files] | None = None  # Detections, if they are not written as labels.
    # The files that describe a whole data set, given each split's folder and the classes.
    index: Callable[[dict[str, str], Sequence[str]], Files] | None = None
    needs_size: bool = False
    takes_crs: bool = False  # They also take `crs`, the coordinates to write.
    keeps: Sequence[str] = ()  # The optional fields of `Objects` that `labels` can hold.
    # Anything else that `labels` cannot hold of these objects and classes, in sentences.
    losses: Callable[[Objects, Sequence[str]], Iterable[str]] = lambda objects, classes: ()


@dataclasses.dataclass(frozen=True)
class Format:
    suffix: str
    recognises: Callable[[Sequence[LabelFile]], bool]  # Given some of the files with that suffix.
    read: Callable[[LabelFile], Iterable[ImageLabels]]
    writer: Writer | None = None
    protocol: str = "area"
    classes: Sequence[str] = ()  # If given, no other class is accepted.
    apply_exif: bool = True
    select: Callable[[list[Path]], list[Path]] = list  # Drops files that are not its labels.
    # For a format that spreads one image's objects over several files.
    join: Callable[[list[ImageLabels]], list[ImageLabels]] = list
    is_background: Callable[[Path], bool] = lambda image: False  # For an image with no labels.
    holds_results: bool = False  # It is a detector's output, and gives way to any real labels.


def containing(*markers: bytes) -> Callable[[Sequence[LabelFile]], bool]:
    """Recognises a file by holding all these markers, which are in lower case."""
    return lambda files: any(all(map(file.content.lower().__contains__, markers)) for file in files)


def box_outline(cx: float, cy: float, w: float, h: float, theta: float) -> list[float]:
    """A box's corners, clockwise from the one that is at the top left when `theta` is 0."""
    if w < 0 or h < 0:
        raise LabelError(f"a box is {w:g} by {h:g}; its sides cannot be negative.")
    if not math.isfinite(theta):
        raise LabelError("an angle is not a finite number. Correct it.")
    # For one box, this is twenty times as fast as `geometry.to_corners`.
    centre, turn = complex(cx, cy), complex(math.cos(theta), math.sin(theta)) / 2
    corners = (centre + turn * complex(x, y) for x, y in ((-w, -h), (w, -h), (w, h), (-w, h)))
    return [value for corner in corners for value in (corner.real, corner.imag)]


def edges_outline(
    left: float, top: float, right: float, bottom: float, *, degrees: float = 0
) -> list[float]:
    """The corners of a box with these edges, once it is turned clockwise about its centre."""
    if not degrees:
        return [left, top, right, top, right, bottom, left, bottom]
    centre = (left + right) / 2, (top + bottom) / 2
    return box_outline(*centre, right - left, bottom - top, math.radians(degrees))


def radians(angle: float) -> float:
    if abs(angle) > 2 * math.pi + 0.01:
        raise LabelError(f"an angle is {angle:g}, but this format is in radians. Convert it.")
    return angle


@functools.lru_cache(maxsize=1 << 16)  # DOTA's results name each image again for every class.
def image_path(text: str) -> Path:
    """An image's path as any system writes it."""
    path = Path(text.strip().replace("\\", "/"))
    if not path.name or "\0" in text or len(text) > 4096:
        raise LabelError(f"{text[:40]!r} is not the name of an image file. Correct it.")
    # Without a suffix, the end of a name such as `a.v2` would be taken for one.
    return path if path.suffix.lower() in IMAGE_SUFFIXES else path.with_name(f"{path.name}.png")


def with_submission(files: dict[str, str]) -> Files:
    """The files, and the flat zip of them that a challenge's server takes."""

    def pack(path: Path) -> None:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, text in files.items():
                archive.writestr(name, text)

    yield from files.items()
    yield "submission.zip", pack
