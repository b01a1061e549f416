"""`rotdet predict`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rotdet.cli.flags import MODEL_HELP, fraction
from rotdet.cli.tables import print_table
from rotdet.cli.view_flags import add_views, view_options
from rotdet.console import printable
from rotdet.errors import InputError
from rotdet.labels.formats import WRITERS

_UNSURE_PRINTED = 10


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("images", type=Path, nargs="+", metavar="IMAGE_VIDEO_OR_FOLDER")
    command.add_argument("--model", required=True, metavar="DIR", help=MODEL_HELP)
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--format", default="json", choices=WRITERS)
    about = "by default the cut-off chosen on validation data, or 0.001 for dota"
    command.add_argument("--min-score", type=fraction, metavar="S", help=about)
    about = "report only these classes, given by name or by number from 0"
    command.add_argument("--classes", metavar="ship,plane", help=about)
    about = "of two boxes of a class that overlap more, keep the better (default: as in training)"
    command.add_argument("--nms-iou", type=fraction, metavar="IOU", help=about)
    command.add_argument("--draw", action="store_true", help="also write pictures and videos")
    about = "order the images by how unsure the model is, to choose which to label next"
    command.add_argument("--unsure-first", action="store_true", help=about)
    about = (
        "coordinates of geojson, gpkg and csv output: `scene` for each image's own, or any CRS "
        "such as EPSG:32633 (default: longitude and latitude)"
    )
    command.add_argument("--crs", help=about)
    add_views(command)


def _chosen_classes(text: str | None, known: Sequence[str]) -> list[str | int] | None:
    if text is None:
        return None
    words = [text] if text in known else [word.strip() for word in text.split(",")]
    return [int(word) if word.isdecimal() and word not in known else word for word in words]


def run(arguments: Namespace) -> None:
    import cv2

    from rotdet.inference.detector import Detector
    from rotdet.inference.prediction import UNSURE_TABLE, predict_files

    # OpenCV's own warning about a video that it cannot open would mislead.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    detector = Detector.load(arguments.model)
    images, doubts, min_score, cut_off, videos, skipped = predict_files(
        detector,
        arguments.images,
        arguments.out,
        kind=arguments.format,
        min_score=arguments.min_score,
        draw=arguments.draw,
        unsure_first=arguments.unsure_first,
        crs=arguments.crs,
        classes=_chosen_classes(arguments.classes, detector.classes),
        nms_iou=arguments.nms_iou,
        **view_options(arguments),
    )
    counts = Counter(
        name for _, found, *_ in images for name in found[found.scores >= cut_off].names
    )
    in_frames = sum((video.counts for video in videos), Counter[str]())
    totals = counts + in_frames
    print_table([("class", "found"), *((name, totals[name]) for name in detector.classes)])
    if doubts:
        rows = [(image.name, f"{doubts[image.name]:.1f}") for image in images[:_UNSURE_PRINTED]]
        print_table([("most unsure", "doubt"), *rows])
        print(f"All the images are ranked in {arguments.out / UNSURE_TABLE}.")
    lower = f", with those down to {min_score:.3g} for AP" if min_score < cut_off else ""
    if images:
        print(
            f"Found {counts.total()} objects scoring at least {cut_off:.3g} in {len(images)} "
            f"images. The results are in {arguments.out}{lower}."
        )
    for video in videos:
        print(
            f"Made {video.counts.total()} detections scoring at least {cut_off:.3g} in "
            f"{video.frames} frames. The results are in {printable(video.file)}."
        )
    if skipped:
        raise InputError(
            f"Files that could not be read, and were wholly or partly skipped: {skipped}."
        )
