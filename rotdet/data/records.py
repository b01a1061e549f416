"""The records that every label format is read into."""

import dataclasses
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from rotdet.console import printable
from rotdet.data.objects import Objects
from rotdet.errors import InputError, unknown
from rotdet.tables import html_element, html_table, text_table

_ROWS_SHOWN = 10
_DIGITS_SHOWN = {"score": 2, "cx": 1, "cy": 1, "w": 1, "h": 1, "theta": 3, "heading": 3}


class Problem(NamedTuple):
    """Something wrong or odd in a data set. A `fatal` one stops every command but `inspect`."""

    file: Path
    line: int | None
    message: str
    fatal: bool = False
    files: Sequence[Path] = ()  # All that it is about, where `file` is an example or their folder.

    @classmethod
    def about(cls, files: Sequence[Path], what: str, fix: str = "") -> list["Problem"]:
        """One note for all of `files`, or none if there are none."""
        message = f"{what}: {len(files)}, such as this one. {fix}".rstrip()
        return [cls(file, None, message, files=files) for file in files[:1]]

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.message}"


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One image and its objects, as labelled."""

    name: str
    objects: Objects
    label_file: Path
    image: Path | None = None
    size: tuple[int, int] | None = None  # Width and height.
    apply_exif: bool = True
    image_name: str = ""  # As the labels give it, where they do.
    normalised: bool = False  # Corners are still fractions, for want of an image to size them by.

    @property
    def corners(self) -> Float[np.ndarray, "objects 4 2"]:
        """Quadrilaterals in pixels, clockwise on screen."""
        return self.objects.corners

    @property
    def labels(self) -> Int[np.ndarray, " objects"]:
        """Indices into the data set's classes."""
        return self.objects.labels

    @property
    def ignore(self) -> Bool[np.ndarray, " objects"]:
        """Which objects are difficult, crowds or don't-care."""
        return self.objects.ignore

    @property
    def texts(self) -> list[str]:
        """Transcriptions, or none at all where the format has none."""
        return self.objects.texts.tolist() if any(self.objects.texts) else []

    @property
    def picture(self) -> Path:
        """`image`, for those who cannot do without it."""
        if self.image is None:
            raise InputError(f"{self.label_file}: the image of {self.name} is missing.")
        return self.image


def class_key(name: str) -> str:
    """Equal for names of one class: case does not count, and DOTA writes hyphens for spaces."""
    return "-".join(unicodedata.normalize("NFC", name).casefold().split())


def class_numbers(chosen: str | int | Sequence[str | int], classes: Sequence[str]) -> list[int]:
    """The number of each chosen class, which is given by its name or its number."""
    known: dict[str | int, int] = {class_key(name): number for number, name in enumerate(classes)}
    known |= {key: number for number, name in enumerate(classes) for key in (name, number)}
    numbers = []
    for one in [chosen] if isinstance(chosen, str | int | np.integer) else chosen:
        key = class_key(one) if isinstance(one, str) and one not in known else one
        if key not in known:
            raise unknown("class", str(one), classes)
        numbers.append(known[key])
    return numbers


@dataclasses.dataclass(frozen=True, repr=False)
class Dataset:
    paths: tuple[Path, ...]  # As they were given.
    format: str  # Several are joined by "+".
    protocol: str  # How this format is usually scored.
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]  # Each sample is in exactly one.
    lists: dict[str, list[Sample]]  # Unions and subsets of the splits, such as "trainval".
    problems: list[Problem]

    def __repr__(self) -> str:
        images = ", ".join(f"{len(samples)} {name}" for name, samples in self.splits.items())
        classes = ", ".join(self.classes)
        return printable(
            f"Dataset at {self.path} ({self.format}). Images: {images}. Classes: {classes}."
        )

    @property
    def path(self) -> Path:
        """The first of `paths`, which names the data set in messages."""
        return self.paths[0]

    def split(self, name: str) -> list[Sample]:
        known = self.lists | self.splits
        if name not in known:
            raise InputError(f"{self.path}: {unknown('split', name, known)}")
        return known[name]

    @property
    def samples(self) -> list[Sample]:
        """Those of every split, each once."""
        return [sample for samples in self.splits.values() for sample in samples]

    @property
    def training_split(self) -> str | None:
        return next((name for name in ("train", "trainval", "all") if name in self.splits), None)

    def training_samples(self, name: str | None = None) -> list[Sample]:
        """The samples with an image in the split `name`, or by default in `training_split`."""
        name = name or self.training_split
        if name is None:
            raise InputError(
                f"{self.path}: has no train split, only {', '.join(self.splits)}. "
                "To train on one of those, name it with --set data.train_split=NAME."
            )
        samples, _ = require_images(self.split(name), self.path)
        if all(sample.ignore.all() for sample in samples):
            raise InputError(f"{self.path}: the images of {name} have no objects to learn from.")
        return samples

    @property
    def scoring_split(self) -> str:
        return next(
            (name for name in ("test", "val") if name in self.splits), next(iter(self.splits))
        )

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """The same data numbered by `classes`, which must name every labelled class."""
        exact = {name: number for number, name in enumerate(classes)}
        alike = {class_key(name): number for name, number in exact.items()}
        table = np.array([exact.get(n, alike.get(class_key(n), -1)) for n in self.classes], int)
        if self.format == "yolo" and (table < 0).all() and all(map(str.isdigit, classes)):
            # Classes that are named by number are those of YOLO labels that came with no names.
            table = np.array([exact.get(str(number), -1) for number in range(len(table))], int)
        renumbered = {}
        for sample in self.samples:
            labels = table[sample.labels]
            if (labels < 0).any():
                stranger = self.classes[sample.labels[np.argmin(labels)]]
                raise InputError(
                    f"{sample.label_file}: the class {stranger!r} is not one of "
                    f"{', '.join(classes)}. Correct the label, or use labels with these classes."
                )
            renumbered[sample] = dataclasses.replace(
                sample, objects=sample.objects.replace(labels=labels)
            )
        splits, lists = (
            {name: [renumbered[sample] for sample in samples] for name, samples in group.items()}
            for group in (self.splits, self.lists)
        )
        return dataclasses.replace(self, classes=tuple(classes), splits=splits, lists=lists)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """What was found in one image, best first, in that image's pixels.

    Indexing with a mask, a slice, row numbers or a class name gives `Detections` again.
    """

    corners: Float[np.ndarray, "found 4 2"]
    scores: Float[np.ndarray, " found"]
    labels: Int[np.ndarray, " found"]
    classes: tuple[str, ...]
    has_fronts: bool = False  # The edge from each one's first corner to its second is its front.

    @classmethod
    def none(cls, classes: Sequence[str], has_fronts: bool = False) -> "Detections":
        return cls(np.zeros((0, 4, 2)), np.zeros(0), np.zeros(0, int), tuple(classes), has_fronts)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, str):
            return self.filter(rows)
        if isinstance(rows, int | np.integer):
            rows = [rows]
        return dataclasses.replace(
            self, corners=self.corners[rows], scores=self.scores[rows], labels=self.labels[rows]
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def filter(
        self, classes: str | int | Sequence[str | int] | None = None, *, min_score: float = 0.0
    ) -> Self:
        """Those of `classes`, given by name or number, that score at least `min_score`."""
        keep = self.scores >= min_score
        if classes is not None:
            keep &= np.isin(self.labels, class_numbers(classes, self.classes))
        return self[keep]

    @property
    def boxes(self) -> Float[np.ndarray, "found 5"]:
        """le90 boxes; for quadrilaterals, the smallest that enclose them."""
        from rotdet.geometry import from_points

        return from_points(self.corners)

    @property
    def headings(self) -> Float[np.ndarray, " found"] | None:
        """Radians from +x towards +y, to the middle of each front. None without `model.heading`."""
        from rotdet.geometry import headings

        return headings(self.corners) if self.has_fronts else None

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    def to_table(self) -> dict[str, Any]:
        """Columns that `pandas.DataFrame` takes: class, score, box, any heading, and corners."""
        columns = {"class": self.names, "label": self.labels, "score": self.scores}
        columns |= zip(("cx", "cy", "w", "h", "theta"), self.boxes.T, strict=True)
        columns |= {"heading": self.headings} if self.has_fronts else {}
        corners = [f"{axis}{number}" for number in "1234" for axis in "xy"]
        return columns | dict(zip(corners, self.corners.reshape(-1, 8).T, strict=True))

    def to_supervision(self) -> Any:
        """A `supervision.Detections` with oriented boxes. It needs `pip install supervision`."""
        import supervision  # type: ignore[import-not-found]

        corners = self.corners.astype(np.float32)
        headings = {"heading": self.headings} if self.has_fronts else {}
        return supervision.Detections(
            xyxy=np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1),
            confidence=self.scores.astype(np.float32),
            class_id=self.labels.astype(int),
            data={"xyxyxyxy": corners, "class_name": np.array(self.names, str), **headings},
        )

    def plot(self, image: Any) -> Any:
        """A Matplotlib figure of them on their image, whose axes are in that image's pixels."""
        from rotdet.plots.drawing import plot_detections

        return plot_detections(image, self, getattr(self, "levels", None))

    def crops(
        self, image: Any, *, margin: float = 0.0, height: int | None = None
    ) -> list[UInt8[np.ndarray, "height width 3"]]:
        """Each object cut out of its image as RGB: front up, or without fronts, long side level.

        Args:
            image: The path, array, Pillow image or sample in which they were found.
            margin: What to add on every side, as a share of the object's short side.
            height: If given, each is resized to so many rows, and keeps its proportions.
        """
        from rotdet.images.crops import cut_out

        return cut_out(image, self, getattr(self, "levels", None), margin, height)

    def _summary(self) -> tuple[str, list[Sequence[object]]]:
        """A sentence, and a table of the first rows."""
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        more = f" The first {_ROWS_SHOWN}:" if len(self) > _ROWS_SHOWN else ""
        first = self[:_ROWS_SHOWN]
        table, columns = first.to_table(), {"class": first.names}
        for name, digits in _DIGITS_SHOWN.items():
            if name in table:
                columns[name] = [f"{value:.{digits}f}" for value in table[name]]
        rows = zip(*columns.values(), strict=True)
        return f"Detections: {counts or 'none'}.{more}", [tuple(columns), *rows]

    def __repr__(self) -> str:
        sentence, rows = self._summary()
        return printable(sentence) + (f"\n{text_table(rows)}" if len(self) else "")

    def _repr_html_(self) -> str:
        sentence, rows = self._summary()
        return html_element("div", sentence) + (html_table(rows) if len(self) else "")

    def on_map(self, image: Any, crs: str | None = None) -> Any:
        """Their centres, lengths and widths in metres, and bearings, as a `MapObjects`."""
        from rotdet.images.georeference import on_map

        return on_map(self.corners, image, crs, self.has_fronts)


def unique_names(paths: Sequence[Path]) -> list[str]:
    """File stems; those that repeat get their folders in front, and failing that their suffix."""
    names = [path.stem for path in paths]
    counts = Counter(name.casefold() for name in names)
    repeated = [i for i, name in enumerate(names) if counts[name.casefold()] > 1]
    shared = set.intersection(*(set(paths[i].parent.parts) for i in repeated)) if repeated else ()
    for i in repeated:
        folders = [part for part in paths[i].parent.parts if part not in shared]
        names[i] = "_".join([*folders, paths[i].stem])
    counts = Counter(name.casefold() for name in names)
    taken = set(counts)
    for i, name in enumerate(names):
        if counts[name.casefold()] > 1:
            while names[i].casefold() in taken:
                names[i] += "_" + paths[i].suffix.lstrip(".")
            taken.add(names[i].casefold())
    return names


def require_images(samples: Sequence[Sample], where: Path) -> tuple[list[Sample], list[Sample]]:
    """The samples that have an image, and those that do not."""
    found = [sample for sample in samples if sample.image]
    if not found:
        raise InputError(
            f"{where}: none of the {len(samples)} labels has an image. Looked in every folder "
            f"below it for names such as {samples[0].name}.jpg, .png, .bmp or .tif. "
            "If they lie elsewhere, give their folder as well, with another --data."
        )
    return found, [sample for sample in samples if not sample.image]


def require_pixels(samples: Sequence[Sample]) -> None:
    for sample in samples:
        if sample.normalised and len(sample.labels):
            raise InputError(
                f"{sample.label_file}: its corners are fractions of an image that is missing. "
                "Add the image, or remove the label file."
            )
