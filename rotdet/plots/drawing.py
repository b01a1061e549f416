"""Draws labels and detections on images."""

import cmath
import colorsys
import functools
import importlib.util
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rotdet import geometry
from rotdet.data.records import Detections, Sample
from rotdet.evaluation.mistakes import Mistake
from rotdet.evaluation.suspects import Suspect
from rotdet.images.pixels import Levels, read_window
from rotdet.images.rasters import ImageSource, open_image

if TYPE_CHECKING:
    from rotdet.plots.figure import Plot

LARGEST_PICTURE = 4096
_FIGURE_SIDE, _CLOSE_VIEW_SIDE = 1000, 320
_MOST_CAPTIONS = 30  # In a crowd, captions would hide the objects: a legend stands in.
_IGNORED, _TRUTH, _WRONG = (160, 160, 160), (255, 255, 255), (255, 40, 40)
_SUGGESTED = (60, 255, 60)

type Colour = tuple[int, ...]


def class_colour(label: int) -> Colour:
    hue = (0.5 + label * 0.382) % 1  # Steps of the golden angle keep neighbours apart.
    # Pure blue is dark, and would vanish on water: pale each hue until it is bright enough.
    luma = colorsys.rgb_to_yiq(*colorsys.hsv_to_rgb(hue, 1, 1))[0]
    saturation = min(0.8, 0.38 / (1 - luma))
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, 1))


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, as Pillow's own lacks accents and other alphabets. Importing it is slow."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(file, size)


def _shortened(text: str, font: ImageFont.FreeTypeFont, width: float) -> str:
    """One line that fits. The middle goes, as a score or a number often ends the text."""
    whole = text = " ".join(text.split())
    kept = min(len(whole), 200) // 2
    while kept > 1 and font.getlength(text) > width:
        kept -= 1
        text = f"{whole[:kept]}\N{HORIZONTAL ELLIPSIS}{whole[-kept:]}"
    return text


def _covered(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The area that each of `places` shares with `others`. All are (left, top, right, bottom)."""
    low = np.maximum(places[:, None, :2], others[:, :2])
    high = np.minimum(places[:, None, 2:], others[:, 2:])
    return (high - low).clip(0).prod(axis=-1).sum(axis=-1)


def _surroundings(corners: np.ndarray, size: tuple[int, int]) -> tuple[int, ...]:
    """A window that shows a shape with its neighbours."""
    sides = np.minimum(int(max(96, 2 * np.ptp(corners, axis=0).max())), size)
    start = np.clip(corners.mean(axis=0) - sides / 2, 0, size - sides).astype(int)
    return *start.tolist(), *(start + sides).tolist()


class Canvas:
    """An image or its part `around` some corners, with a longest side from `least` to `most`.

    It is drawn on in the image's own pixels.
    """

    def __init__(
        self,
        image: ImageSource,
        levels: Levels,
        apply_exif: bool = True,
        least: int = 512,
        most: int = LARGEST_PICTURE,
        around: np.ndarray | None = None,
    ) -> None:
        with open_image(image, levels.bands, apply_exif) as raster:
            window = (0, 0, *raster.size) if around is None else _surroundings(around, raster.size)
            size = np.subtract(window[2:], window[:2])
            zoom = np.clip(max(size), least, most) / max(size)
            width, height = (max(1, round(side * zoom)) for side in size)
            pixels = read_window(raster, levels.for_image(raster), window, (width, height))
        self.picture = Image.fromarray(pixels)
        self._origin, self._zoom = window[:2], np.divide((width, height), size)
        self._pen = ImageDraw.Draw(self.picture)
        self._line = 2 + max(width, height) // 1500
        self._font, self._text_height = _font(6 * self._line), 8 * self._line
        self.window = window

    def outline(self, corners: np.ndarray, colour: Colour, thin: bool = False) -> None:
        points = ((corners[[0, 1, 2, 3, 0, 1]] - self._origin) * self._zoom - 0.5).ravel().tolist()
        self._pen.line(points, colour, self._line // 2 if thin else self._line, "curve")

    def arrow(self, corners: np.ndarray, colour: Colour, thin: bool = False) -> None:
        """Out of the middle of the first edge, so that it hides nothing of the object."""
        quad = (corners - self._origin) * self._zoom - 0.5
        start, heading = quad[:2].mean(axis=0) @ (1, 1j), float(geometry.headings(quad))
        unit = cmath.rect(self._line * (2 if thin else 3), heading)
        shaft, tip = (
            [(z.real, z.imag) for z in (start + unit * step for step in steps)]
            for steps in ((0, 1), (2.2, 0.8 + 0.7j, 0.8 - 0.7j))
        )
        self._pen.line(shaft, colour, self._line // 2 if thin else self._line)
        self._pen.polygon(tip, colour)

    def _caption(self, text: str, colour: Colour, left: int, top: int) -> None:
        right, bottom = left + self._text_width(text) - 1, top + self._text_height - 1
        self._pen.rectangle((left, top, right, bottom), colour)
        self._pen.text((left + 2, top + self._text_height // 2), text, "black", self._font, "lm")

    def _text_width(self, text: str) -> int:
        return math.ceil(self._font.getlength(text)) + 4

    def _fitted(self, text: str) -> str:
        return _shortened(text, self._font, min(self.picture.width - 5, 130 * self._line))

    def _legend(self, names: Sequence[str], colours: Sequence[Colour]) -> np.ndarray:
        """Lists each class with its count, in the top left corner, and returns the places taken."""
        counts = Counter(zip(names, colours, strict=True)).most_common()
        places, left, top = [], 0, 0
        for (name, colour), count in counts:
            text = self._fitted(f"{name}: {count}")
            width = self._text_width(text)
            if left + width > self.picture.width:
                left, top = 0, top + self._text_height
            self._caption(text, colour, left, top)
            places.append((left, top, left + width, top + self._text_height))
            left += width
        return np.array(places)

    def _arrow_places(self, quads: np.ndarray) -> np.ndarray:
        headings = geometry.headings(quads)
        ahead = 4 * self._line * np.c_[np.cos(headings), np.sin(headings)]
        middles = quads[:, :2].mean(axis=1) + ahead
        return np.c_[middles - 2 * self._line, middles + 2 * self._line]

    def _places(
        self, quads: np.ndarray, texts: Sequence[str], taken: np.ndarray
    ) -> list[np.ndarray | None]:
        """For each caption in turn, a free place at its object that hides the least, or None."""
        extents = np.concatenate([quads.min(axis=1), quads.max(axis=1)], axis=1)
        chosen: list[np.ndarray | None] = []
        for quad, text in zip(quads, texts, strict=True):
            size = np.array([self._text_width(text), self._text_height])
            top, bottom, left, right = (
                quad[pick(quad[:, axis])] for axis in (1, 0) for pick in (np.argmin, np.argmax)
            )
            # Each is a corner of the object, and the caption's offset, in caption sizes.
            options = [(top, (0, -1.0)), (top, (-1, -1)), (bottom, (0, 0)), (bottom, (-1, 0))]
            options += [(right, (0, -0.5)), (left, (-1, -0.5))]
            starts = np.array([corner + size * shift for corner, shift in options])
            starts = starts.clip(0, np.maximum(self.picture.size - size, 0)).astype(int)
            places = np.concatenate([starts, starts + size], axis=1)
            places = places[_covered(places, taken) == 0]
            best = places[_covered(places, extents).argmin()] if len(places) else None
            chosen.append(best)
            if best is not None:
                taken = np.vstack([taken, best])
        return chosen

    def objects(
        self,
        corners: np.ndarray,
        names: Sequence[str],
        colours: Sequence[Colour],
        notes: Sequence[str],
        fronts: np.ndarray,
    ) -> None:
        crowded = len(corners) > _MOST_CAPTIONS
        for quad, colour, has_front in zip(corners, colours, fronts, strict=True):
            self.outline(quad, colour, thin=crowded)
            if has_front:
                self.arrow(quad, colour, thin=crowded)
        if crowded:
            self._legend(names, colours)
            return
        quads = (corners - self._origin) * self._zoom
        texts = [self._fitted(f"{name} {note}") for name, note in zip(names, notes, strict=True)]
        places = self._places(quads, texts, arrows := self._arrow_places(quads[fronts]))
        if any(place is None for place in places):
            places = self._places(quads, texts, np.vstack([arrows, self._legend(names, colours)]))
        for text, colour, place in zip(texts, colours, places, strict=True):
            if place is not None:
                self._caption(text, colour, *place[:2].tolist())

    def labels(self, sample: Sample) -> None:
        for corners, ignore in zip(sample.corners, sample.ignore, strict=True):
            self.outline(corners, _IGNORED if ignore else _TRUTH, thin=True)

    def detections(self, found: Detections) -> None:
        colours = [class_colour(label) for label in found.labels]
        notes, fronts = [f"{s:.2f}" for s in found.scores], np.full(len(found), found.has_fronts)
        self.objects(found.corners, found.names, colours, notes, fronts)


def draw_detections(
    image: ImageSource, found: Detections, levels: Levels | None = None
) -> Image.Image:
    """A picture of detections on a path or an array."""
    canvas = Canvas(image, levels or Levels())
    canvas.detections(found)
    return canvas.picture


def plot_detections(
    image: ImageSource | Sample, found: Detections, levels: Levels | None = None
) -> "Plot":
    """The same as a Matplotlib figure."""
    from rotdet.plots.figure import Plot

    source, exif = (image.picture, image.apply_exif) if isinstance(image, Sample) else (image, True)
    canvas = Canvas(source, levels or Levels(), exif, most=_FIGURE_SIDE)
    canvas.detections(found)
    figure = Plot(*np.divide(canvas.picture.size, 100))
    axes = figure.add_axes((0, 0, 1, 1))
    left, top, right, bottom = canvas.window
    axes.imshow(canvas.picture, extent=(left, right, bottom, top))
    axes.set_axis_off()
    figure.set_layout_engine("none")
    return figure


def draw_labels(
    sample: Sample, classes: Sequence[str], levels: Levels | None = None
) -> Image.Image:
    """A picture of a sample's labels and their first edges, with ignored objects in grey."""
    canvas = Canvas(sample.picture, levels or Levels(), sample.apply_exif)
    flags = list(zip(sample.labels, sample.ignore, strict=True))
    names = [f"{classes[label]} (ignored)" if ignore else classes[label] for label, ignore in flags]
    colours = [_IGNORED if ignore else class_colour(label) for label, ignore in flags]
    canvas.objects(sample.corners, names, colours, [""] * len(names), sample.objects.has_front)
    return canvas.picture


def draw_sample(sample: Sample, found: Detections, levels: Levels, side: int) -> Image.Image:
    """Detections in colour over the labels in white."""
    canvas = Canvas(sample.picture, levels, sample.apply_exif, side, side)
    canvas.labels(sample)
    canvas.detections(found)
    return canvas.picture


def _close_view(sample: Sample, around: np.ndarray, levels: Levels) -> Canvas:
    canvas = Canvas(
        sample.picture, levels, sample.apply_exif, _CLOSE_VIEW_SIDE, _CLOSE_VIEW_SIDE, around
    )
    canvas.labels(sample)
    return canvas


def _titled(canvas: Canvas, reason: str, name: str) -> Image.Image:
    """The picture on a white card, with a reason of up to two lines and a name beneath it."""
    side, font, step = _CLOSE_VIEW_SIDE, _font(15), 19
    words = reason.split()
    fitting = sum(font.getlength(" ".join(words[: n + 1])) <= side for n in range(len(words)))
    lines = [" ".join(part) for part in (words[:fitting], words[fitting:]) if part]
    card = Image.new("RGB", (side, side + 3 * step + 4), "white")
    card.paste(canvas.picture, (0, side - canvas.picture.height))
    pen = ImageDraw.Draw(card)
    for row, line in enumerate([*lines, name]):
        colour = "black" if row < len(lines) else "dimgrey"
        pen.text((0, side + 3 + row * step), _shortened(line, font, side), colour, font)
    return card


def draw_mistake(mistake: Mistake, levels: Levels) -> Image.Image:
    """A close view of the shape at fault in red, among labels in white and detections in colour."""
    sample, found, corners, reason = mistake
    canvas = _close_view(sample, corners, levels)
    for quad, label in zip(found.corners, found.labels, strict=True):
        canvas.outline(quad, class_colour(label), thin=True)
    canvas.outline(corners, _WRONG)
    return _titled(canvas, reason, sample.name)


def draw_suspect(suspect: Suspect, rank: int, levels: Levels) -> Image.Image:
    """A close view of the detection in green, the label in doubt in red and the others in white."""
    sample, detected = suspect.sample, suspect.detection.corners[0]
    shapes = [detected] if suspect.row is None else [detected, sample.corners[suspect.row]]
    canvas = _close_view(sample, np.concatenate(shapes), levels)
    for corners, colour in zip(shapes, (_SUGGESTED, _WRONG), strict=False):
        canvas.outline(corners, colour)
    return _titled(canvas, f"{rank}. {suspect.reason}", sample.name)


def contact_sheet(pictures: Sequence[Image.Image], columns: int = 4) -> Image.Image:
    width, height = np.max([picture.size for picture in pictures], axis=0) + 6
    size = width * min(columns, len(pictures)), height * math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (int(size[0]), int(size[1])), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (int(index % columns * width + 3), int(index // columns * height + 3)))
    return sheet
