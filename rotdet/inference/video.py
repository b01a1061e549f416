"""Runs a detector over a video, and writes each frame's detections as they come."""

import collections
import contextlib
import json
import os
import statistics
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rotdet import console, geometry
from rotdet.data.records import Detections
from rotdet.errors import InputError
from rotdet.files import csv_text, escape_name
from rotdet.images.video import Frame, Video, writing_video
from rotdet.inference.choices import Prediction
from rotdet.outputs import Outputs
from rotdet.plots.drawing import draw_detections

if TYPE_CHECKING:
    from rotdet.inference.detector import Detector

_PLACES_TO_SEARCH = (4 / 8, 2 / 8, 6 / 8, 1 / 8, 7 / 8, 3 / 8, 5 / 8, 0)  # Shares of the length.
_SEARCHES_WITH_OBJECTS = 3
_NOTABLE_GAP = 4.5  # In frames. A recording with an uneven rate often drops one or two.
_COLUMNS = (
    *("frame", "time", "class", "score", "centre_x", "centre_y", "length_px", "width_px", "angle"),
    *(f"{axis}{corner}" for corner in "1234" for axis in "xy"),
)


def _one_scale(detector: "Detector", video: Video, options: dict[str, Any]) -> float | str:
    """The scale for every frame. A search uses several, since some may show nothing."""
    if not isinstance(asked := options.get("scale", "auto"), str) or asked == "training":
        return asked
    # Whatever is to be reported, the objects that tell the scale are the confident ones.
    options = options | {"min_score": None, "on_progress": None}
    factors = []
    with contextlib.closing(video.frames_at(_PLACES_TO_SEARCH)) as frames:
        for pixels in frames:
            found = detector(pixels, **options)
            if found.scale.reason != "search":
                break
            if len(found):
                factors.append(found.scale.factor)
            if len(factors) == _SEARCHES_WITH_OBJECTS:
                break
    return statistics.median_low(factors) if factors else "training"


def detect_video(
    detector: "Detector", video: Video | str | os.PathLike[str], **options: Any
) -> Generator[tuple[Frame, Prediction]]:
    """Each frame with its detections, all at one scale. `options` are `Detector.stream`'s.

    A damaged file gives the frames that can be read, and then raises `InputError`.
    """
    video = video if isinstance(video, Video) else Video(video)
    options |= {"scale": _one_scale(detector, video, options)}
    waiting: collections.deque[Frame] = collections.deque()
    faults = []

    def pixels_of(frames: Iterator[Frame]) -> Iterator[np.ndarray]:
        try:
            for frame in frames:
                waiting.append(frame)
                yield frame.pixels
        except InputError as error:  # Held back until the frames read ahead have been run.
            faults.append(error)

    with (
        contextlib.closing(video.frames()) as frames,
        contextlib.closing(detector.stream(pixels_of(frames), **options)) as results,
    ):
        for found in results:
            yield waiting.popleft(), found
    if faults:
        raise faults[0]


def _json_line(frame: Frame, found: Detections) -> str:
    boxes, corners = geometry.from_points(found.corners).round(4), found.corners.round(3)
    rows = zip(found.names, found.scores.tolist(), boxes.tolist(), corners.tolist(), strict=True)
    detections = [
        {"class": name, "score": round(score, 6), "box": box, "corners": points}
        for name, score, box, points in rows
    ]
    if (headings := found.headings) is not None:
        for detection, heading in zip(detections, headings.round(4).tolist(), strict=True):
            detection["heading"] = heading
    entry = {"frame": frame.number, "time": round(frame.time, 4), "detections": detections}
    return json.dumps(entry) + "\n"


def _csv_header(found: Detections) -> str:
    return csv_text([(*_COLUMNS, "heading") if found.has_fronts else _COLUMNS])


def _csv_rows(frame: Frame, found: Detections) -> str:
    boxes = geometry.from_points(found.corners) * np.array([1, 1, 1, 1, 180 / np.pi])
    headings = [] if found.headings is None else [np.degrees(found.headings)]
    shapes = np.column_stack([boxes, found.corners.reshape(-1, 8), *headings]).round(3).tolist()
    return csv_text(
        (frame.number, round(frame.time, 4), name, round(score, 6), *shape)
        for name, score, shape in zip(found.names, found.scores.tolist(), shapes, strict=True)
    )


class _Format(NamedTuple):
    suffix: str
    header: Callable[[Detections], str]  # Given those of the first frame.
    text_of: Callable[[Frame, Detections], str]


VIDEO_FORMATS = {
    "json": _Format("jsonl", lambda _: "", _json_line),
    "csv": _Format("csv", _csv_header, _csv_rows),
}


class VideoOutcome(NamedTuple):
    file: Path
    frames: int
    counts: collections.Counter[str]  # Of each class, summed over the frames.
    whole: bool


def video_file_names(name: str, kind: str, draw: bool) -> list[str]:
    """The results, the mark that they are unfinished, and the drawn video if there is one."""
    results = f"{escape_name(name)}.frames.{VIDEO_FORMATS[kind].suffix}"
    names = [results, f"{results}.UNFINISHED"]
    return [*names, f"{escape_name(name)}.drawn.mp4"] if draw else names


@contextlib.contextmanager
def _counting(video: Video) -> Iterator[Callable[[float], None]]:
    title = f"Detecting in {console.printable(video.path.name)}"
    if video.length:
        with console.counting(title, video.length) as update:
            yield lambda done: update(min(done, video.length))
    else:
        with console.progress(title) as show:
            yield lambda done: show(0, f"{done} frames")


def predict_video(
    detector: "Detector",
    video: Video,
    name: str,
    out: Outputs,
    kind: str,
    draw: bool,
    **options: Any,
) -> VideoOutcome:
    """Whatever stops the work, the frames that were finished are written. Damage is named."""
    results_name, unfinished, *drawn = video_file_names(name, kind, draw)
    done, counts, stop = 0, collections.Counter[str](), None
    time, gap = 0.0, (0.0, 0.0)  # The latest frame's, and the longest between two frames.
    with contextlib.ExitStack() as stack:
        if draw:
            draft = stack.enter_context(out.writing(drawn[0], drawing=True))
            add = stack.enter_context(writing_video(draft, video.rate))
        draft = stack.enter_context(out.writing(results_name))
        file = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        update = stack.enter_context(_counting(video))
        results = stack.enter_context(contextlib.closing(detect_video(detector, video, **options)))
        try:
            for frame, found in results:
                if draw:
                    add(np.asarray(draw_detections(frame.pixels, found, found.levels)))
                if not done:
                    file.write(VIDEO_FORMATS[kind].header(found))
                file.write(VIDEO_FORMATS[kind].text_of(frame, found))
                done += 1
                counts.update(found.names)
                if frame.time - time > gap[1] - gap[0]:
                    gap = time, frame.time
                time = frame.time
                update(done)
        except BaseException as error:
            if not done:
                raise
            stop = error  # Raised below, once the files have been closed and kept.
            out.write(unfinished, f"{results_name} lacks some of its video's frames.\n")
    if stop is None:
        out.remove(unfinished)
    elif isinstance(stop, InputError):
        console.say(str(stop))
    else:
        console.say(f"Wrote the results of {done} frames to {out.folder / results_name}.")
        raise stop
    if stop is None and (gap[1] - gap[0]) * video.rate > _NOTABLE_GAP:
        console.say(
            f"{video.path}: has no frames from {gap[0]:.2f} to {gap[1]:.2f} s. "
            "They were never recorded, or the file is damaged."
        )
    if isinstance(options.get("scale", "auto"), str):
        console.say(f"Scale for {video.path}: {found.scale.factor:.3g}. --scale sets another.")
    return VideoOutcome(out.folder / results_name, done, counts, whole=stop is None)
