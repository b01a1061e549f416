"""Draws labels and detections on images."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rotdet.data.records import Detections, Sample
from rotdet.evaluation.mistakes import Mistake
from rotdet.evaluation.suspects import Suspect
from rotdet.images.pixels import Levels, read_window
from rotdet.images.rasters import ImageSource, open_image

LARGEST_PICTURE = 4096
_MOST_CAPTIONS = 30  # In a crowd, captions would hide the objects: a legend stands in.
_IGNORED, _TRUTH, _WRONG = (160, 160, 160), (255, 255, 255), (255, 40, 40)
_SUGGESTED = (60, 255, 60)

Colour = tuple[int, ...]


def class_colour(label: int) -> Colour:
    hue = (0.5 + label * 0.382) % 1  # Steps of the golden angle keep neighbours apart.
    # Pure blue is dark, and would vanish on water: pale each hue until it is bright enough.
    luma = colorsys.rgb_to_yiq(*colorsys.hsv_to_rgb(hue, 1, 1))[0]
    saturation = min(0.8, 0.38 / (1 - luma))
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, 1))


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
        self._font = ImageFont.load_default(7 * self._line)

    def outline(self, corners: np.ndarray, colour: Colour, thin: bool = False) -> None:
        points = ((corners[[0, 1, 2, 3, 0, 1]] - self._origin) * self._zoom - 0.5).ravel().tolist()
        self._pen.line(points, colour, self._line // 2 if thin else self._line, "curve")

    def caption(self, x: float, y: float, text: str, colour: Colour) -> None:
        text = " ".join(text.split())[:50]
        room = self.picture.width - self._pen.textlength(text, self._font)
        place = max(0, min(x, room)), max(y, 8 * self._line)
        self._pen.text(place, text, colour, self._font, "ld", stroke_width=1, stroke_fill="black")

    def objects(
        self,
        corners: np.ndarray,
        names: Sequence[str],
        colours: Sequence[Colour],
        notes: Sequence[str],
    ) -> None:
        crowded = len(corners) > _MOST_CAPTIONS
        for quad, colour in zip(corners, colours, strict=True):
            self.outline(quad, colour, thin=crowded)
        if crowded:
            for row, (name, colour) in enumerate(sorted(set(zip(names, colours, strict=True))), 1):
                self.caption(4, row * 9 * self._line, name, colour)
            return
        for quad, name, colour, note in zip(corners, names, colours, notes, strict=True):
            x, y = (quad[np.argmin(quad[:, 1])] - self._origin) * self._zoom
            self.caption(x, y, f"{name} {note}", colour)

    def labels(self, sample: Sample) -> None:
        for corners, ignore in zip(sample.corners, sample.ignore, strict=True):
            self.outline(corners, _IGNORED if ignore else _TRUTH, thin=True)

    def detections(self, found: Detections) -> None:
        colours = [class_colour(label) for label in found.labels]
        self.objects(found.corners, found.names, colours, [f"{s:.2f}" for s in found.scores])


def draw_detections(
    image: ImageSource, found: Detections, levels: Levels | None = None
) -> Image.Image:
    """A picture of detections on a path or an array."""
    canvas = Canvas(image, levels or Levels())
    canvas.detections(found)
    return canvas.picture


def draw_labels(
    sample: Sample, classes: Sequence[str], levels: Levels | None = None
) -> Image.Image:
    """A picture of a sample's labels, with difficult and don't-care objects in grey."""
    canvas = Canvas(sample.picture, levels or Levels(), sample.apply_exif)
    flags = list(zip(sample.labels, sample.ignore, strict=True))
    names = [f"{classes[label]} (ignored)" if ignore else classes[label] for label, ignore in flags]
    colours = [_IGNORED if ignore else class_colour(label) for label, ignore in flags]
    canvas.objects(sample.corners, names, colours, [""] * len(names))
    return canvas.picture


def draw_sample(sample: Sample, found: Detections, levels: Levels, side: int) -> Image.Image:
    """Detections in colour over the labels in white."""
    canvas = Canvas(sample.picture, levels, sample.apply_exif, side, side)
    canvas.labels(sample)
    canvas.detections(found)
    return canvas.picture


def _close_view(sample: Sample, around: np.ndarray, levels: Levels) -> Canvas:
    canvas = Canvas(sample.picture, levels, sample.apply_exif, 320, 320, around)
    canvas.labels(sample)
    return canvas


def _titled(canvas: Canvas, above: str, below: str) -> Image.Image:
    canvas.caption(4, 0, above, _TRUTH)
    canvas.caption(4, canvas.picture.height - 2, below, _TRUTH)
    return canvas.picture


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
