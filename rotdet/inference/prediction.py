"""Runs a detector over files and folders, and writes what it finds."""

import contextlib
import glob
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotdet import console
from rotdet.data.records import Detections, unique_names
from rotdet.errors import InputError
from rotdet.files import csv_text, escape_name
from rotdet.images.rasters import IMAGE_SUFFIXES, upright_size
from rotdet.images.video import Video, is_video
from rotdet.inference.choices import describe_choices
from rotdet.inference.detector import SCORING_MIN_SCORE, Detector
from rotdet.inference.sources import images_among
from rotdet.inference.video import VIDEO_FORMATS, VideoOutcome, predict_video, video_file_names
from rotdet.labels.discovery import walk
from rotdet.labels.formats.class_names import RESULT_PREFIX, line_names
from rotdet.labels.results import UNFINISHED
from rotdet.labels.writing import Predicted, file_names, write_detections
from rotdet.outputs import Outputs, without_drawings, written_by
from rotdet.plots.drawing import draw_detections

UNSURE_TABLE = "unsure.csv"
_SECONDS_BETWEEN_SAVES = 10
_WORK_PER_SAVE = 20  # Saving takes at most about a twentieth of the time.


class Outcome(NamedTuple):
    images: list[Predicted]  # As they were written.
    doubts: dict[str, float]  # By image name, if they were asked for.
    min_score: float  # Of the files.
    cut_off: float  # Of pictures and counts. The files may hold less confident detections too.
    videos: list[VideoOutcome]
    skipped: int  # Files that could not be read, wholly or in part.


def doubt(scores: np.ndarray, cut_off: float) -> float:
    """How many detections are near the cut-off, where a person's label teaches the most.

    One that scores just that counts as 1. The count falls to 0 halfway down to a score of 0, and
    halfway up to a score of 1.
    """
    return float(np.interp(scores, [cut_off / 2, cut_off, (1 + cut_off) / 2], [0, 1, 0]).sum())


def _expanded(source: Path) -> list[Path]:
    """Windows' shells pass on a pattern such as *.jpg as it was typed."""
    matches = [source] if source.exists() else sorted(map(Path, glob.glob(str(source))))
    if not matches:
        raise InputError(f"{source}: no such file or folder.")
    return matches


def _find_files(sources: Sequence[Path], unfit: str | None) -> tuple[list[Path], list[Path]]:
    """Images and videos. `unfit` says why the options do not suit a video, if they do not."""
    images: dict[Path, Path] = {}
    videos: dict[Path, Path] = {}
    for source in itertools.chain.from_iterable(map(_expanded, sources)):
        files = walk(source) if source.is_dir() else [source]
        clips = list(filter(is_video, files))
        # A file that is named is tried as an image, whatever its suffix.
        found = images_among(files) if source.is_dir() or clips else files
        if not found and not clips:
            raise InputError(f"{source}: holds no images ({', '.join(IMAGE_SUFFIXES)}) or videos.")
        drawn = written_by(clips, "predict")
        clips = [path for path in clips if path not in drawn]
        if clips and unfit:
            if not found:
                raise InputError(f"{clips[0]}: {unfit}")
            console.say(f"Videos left out: {len(clips)}, such as {clips[0]}: {unfit}")
            clips = []
        images |= {path.absolute(): path for path in found}
        videos |= {path.absolute(): path for path in clips}
    originals = without_drawings(images.values())
    if not originals and not videos:
        raise InputError(f"{sources[0]}: rotdet drew this. Give the originals.")
    return originals, list(videos.values())


def _unfit_for_video(kind: str, unsure_first: bool, crs: str | None) -> str | None:
    if kind not in VIDEO_FORMATS:
        return f"{kind} has no place for frames. Give --format {' or '.join(VIDEO_FORMATS)}."
    if unsure_first:
        return "--unsure-first ranks images, not frames. Leave it out."
    return "a video has no place on a map. Leave out --crs." if crs else None


def _opened[T](paths: Sequence[Path], opener: Callable[[Path], T], alone: bool) -> dict[str, T]:
    """What `opener` gives for each file that it can read, by a name for that file."""
    opened = {}
    for name, path in zip(unique_names(paths), paths, strict=True):
        try:
            opened[name] = opener(path)
        except InputError as error:
            if alone:
                raise
            console.say(f"Skipped {error}")
    return opened


class _ResultFiles:
    """Gathers detections, and saves them now and then, so that a kill loses only the latest."""

    def __init__(
        self, out: Outputs, classes: Sequence[str], kind: str, options: dict[str, Any]
    ) -> None:
        self.images: list[Predicted] = []
        self.doubts: dict[str, float] = {}
        self._out, self._classes, self._kind, self._options = out, classes, kind, options
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def save_if_due(self) -> None:
        if (start := time.monotonic()) >= self._next_save:
            self.save(finished=False)
            now = time.monotonic()
            self._next_save = now + max(_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - start))

    def save(self, finished: bool) -> None:
        self._out.write(UNFINISHED, "`rotdet predict` has not finished writing these results.\n")
        if self.doubts:
            self.images.sort(key=lambda image: -self.doubts[image.name])
            rows = [(i.name, round(self.doubts[i.name], 3), str(i.image)) for i in self.images]
            self._out.write(UNSURE_TABLE, csv_text([("image", "doubt", "file"), *rows]))
        write_detections(self.images, self._classes, self._kind, self._out, **self._options)
        if finished:
            self._out.remove(UNFINISHED)


def _clear_earlier_results(
    out: Outputs, kind: str, names: Sequence[str], classes: Sequence[str]
) -> None:
    """Keeps an earlier run's files from passing for this one's."""
    folder, coming = out.folder, set(names)
    if kind == "yolo" and (folder / "classes.txt").exists():
        earlier = (folder / "classes.txt").read_text("utf-8").splitlines()
        staying = {f"labels/{path.name}" for path in folder.glob("labels/*.txt")} - coming
        if staying and earlier != line_names(classes):
            raise InputError(f"{folder}: holds labels with other classes. Write somewhere else.")
    if kind == "dota":
        for name in {path.name for path in folder.glob(f"{RESULT_PREFIX}*.txt")} - coming:
            out.remove(name)
    out.remove(UNSURE_TABLE)


def _picture_name(image: Predicted) -> str:
    return f"{escape_name(image.name)}.jpg"


def _predict_images(
    detector: Detector,
    images: Sequence[Predicted],
    results: _ResultFiles,
    out: Outputs,
    *,
    min_score: float,
    drawn_from: float | None,
    unsure_first: bool,
    **options: Any,
) -> None:
    """Fills `results`. Pictures show the scores from `drawn_from` up, unless that is None."""
    predictions = []
    lowest = min(min_score, detector.min_score / 2) if unsure_first else min_score
    try:
        with console.counting("Detecting", len(images)) as update:
            files = [image.image for image in images if image.image]
            attempts = detector.attempts(files, min_score=lowest, on_progress=update, **options)
            with contextlib.closing(attempts):
                for image, path, found in zip(images, files, attempts, strict=True):
                    if isinstance(found, InputError):
                        console.say(f"Skipped {found}")
                        continue
                    predictions.append(found)
                    if unsure_first:
                        results.doubts[image.name] = doubt(found.scores, detector.min_score)
                    results.images.append(image._replace(found=found[found.scores >= min_score]))
                    if drawn_from is not None:
                        shown = found[found.scores >= drawn_from]
                        out.draw(_picture_name(image), draw_detections(path, shown, found.levels))
                    results.save_if_due()
    except BaseException:
        if results.images:
            results.save(finished=False)
            console.say(
                f"Wrote {len(results.images)} of {len(images)} images' results to {out.folder}."
            )
        raise
    if results.images:
        results.save(finished=True)
    for line in describe_choices(predictions):
        console.say(line)


def predict_files(
    detector: Detector,
    sources: Sequence[Path],
    folder: Path,
    *,
    kind: str = "json",
    min_score: float | None = None,
    draw: bool = False,
    unsure_first: bool = False,
    crs: str | None = None,
    **options: Any,
) -> Outcome:
    """An unreadable file is named and skipped. `options` go to `Detector.attempts`.

    Whatever stops the work, the images and frames that were finished are written.
    """
    cut_off = detector.min_score if min_score is None else min_score
    # DOTA's files are for AP, which needs the doubtful detections too.
    min_score = SCORING_MIN_SCORE if min_score is None and kind == "dota" else cut_off
    paths, video_paths = _find_files(sources, _unfit_for_video(kind, unsure_first, crs))
    total, classes = len(paths) + len(video_paths), detector.classes
    sizes = _opened(paths, lambda path: (path, upright_size(path)), alone=total == 1)
    images = [Predicted(name, Detections.none(classes), *rest) for name, rest in sizes.items()]
    videos = _opened(video_paths, Video, alone=total == 1)

    names = file_names(images, classes, kind, folder, crs=crs) if images else []
    out = Outputs(folder, "predict", [*names, UNSURE_TABLE] if unsure_first else names)
    out.check(file for name in videos for file in video_file_names(name, kind, draw))
    if draw:
        out.check(map(_picture_name, images))

    results = _ResultFiles(out, classes, kind, {"crs": crs})
    options["min_score"] = min_score
    if images:
        _clear_earlier_results(out, kind, names, classes)
        shown = cut_off if draw else None
        _predict_images(
            detector, images, results, out, drawn_from=shown, unsure_first=unsure_first, **options
        )
    outcomes = [
        predict_video(detector, video, name, out, kind, draw, **options)
        for name, video in videos.items()
    ]
    if not results.images and not outcomes:
        raise InputError("No file could be read, so no results were written.")
    skipped = total - len(results.images) - sum(outcome.whole for outcome in outcomes)
    return Outcome(results.images, results.doubts, min_score, cut_off, outcomes, skipped)
