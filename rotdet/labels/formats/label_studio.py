"""Label Studio: a list of tasks, with regions in percent of the image, as JSON, JSON-MIN or CSV."""

import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rotdet.images.rasters import IMAGE_SUFFIXES
from rotdet.labels.formats import documents
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelError,
    LabelFile,
    OutputImage,
    Writer,
    box_outline,
    containing,
    image_path,
)
from rotdet.labels.formats.documents import group, load_json, number, numbers, parse_json, text
from rotdet.labels.formats.leftovers import IGNORE_FLAG, account_for, plain
from rotdet.labels.formats.rows import csv_rows
from rotdet.labels.formats.shapes import Shape, shapes_of

_NUMBERS = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation")
_PLACE = (*_NUMBERS, "points", "rle", "vertices")
_SIZE = ("original_width", "original_height")
_LOCAL_FILES = "/data/local-files/?d="
_LIST = re.compile(r"\s*\[")


def _recognises(files: Sequence[LabelFile]) -> bool:
    markers = ([b'"original_width"'], [b'"data"', b'"result"'])
    lists = [file for file in files if file.content[:99].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"["]
    return any(containing(*marker)(lists) for marker in markers)


def _image(data: dict[str, Any]) -> Path:
    """The image that a task's data names: an upload, a local file or a URL."""
    addresses = [value for value in data.values() if isinstance(value, str)]
    paths = [unquote(address.rpartition("?d=")[2].partition("?")[0]) for address in addresses]
    found = [path.rpartition("://")[2] for path in paths if path.lower().endswith(IMAGE_SUFFIXES)]
    if len({path.rpartition("/")[2] for path in found}) != 1:
        raise LabelError(f"names {len(found)} image files; expected one, such as in `image`.")
    return image_path(found[0].removeprefix("/data/upload/").lstrip("/"))


def _outline(region: dict[str, Any], width: int, height: int) -> list[float]:
    x_scale, y_scale = width / 100, height / 100
    if "points" in region:
        points = numbers(region, "points")
        return [value * (y_scale if i % 2 else x_scale) for i, value in enumerate(points)]
    if "x" not in region:
        raise LabelError("is a brush or vector region. Draw it as a polygon or a box.")
    x, y = number(region, "x") * x_scale, number(region, "y") * y_scale
    theta = math.radians(documents.optional_number(region, "rotation") or 0)
    if "radiusX" in region:
        w, h = 2 * number(region, "radiusX") * x_scale, 2 * number(region, "radiusY") * y_scale
        return box_outline(x, y, w, h, theta)
    if "height" not in region:  # A key point.
        return [x, y]
    # (x, y) is the box's own top left corner, and the box is turned about it.
    w, h = number(region, "width") * x_scale, number(region, "height") * y_scale
    cos, sin = math.cos(theta), math.sin(theta)
    return box_outline(x + (w * cos - h * sin) / 2, y + (w * sin + h * cos) / 2, w, h, theta)


def _words(region: dict[str, Any], key: str) -> list[str]:
    return [text({key: word}, key) for word in group(region, key, list)]


def _add(labels: ImageLabels, region: dict[str, Any]) -> None:
    labels.size = documents.size(region, *_SIZE) or labels.size
    if labels.size is None:
        raise LabelError("`original_width` or `original_height` is missing. Export it again.")
    outline = _outline(region, *labels.size)
    if len(outline) == 2:
        labels.file.note("skipped a key point, which encloses no area.")
        return
    keys = [key for key in region if key.endswith("labels")]
    names = sorted({name for key in keys for name in _words(region, key)})
    transcription = " ".join(_words(region, "text"))
    if len(names) > 1:
        raise LabelError(f"a region has the labels {' and '.join(names[:2])}. Keep one.")
    unturned = "x" in region and not documents.optional_number(region, "rotation")
    fields = region | dict.fromkeys(_words(region, "choices"), True)
    fix = "Turn the box in Label Studio" if unturned else ""
    labels.add(
        outline,
        names[0] if names else "text" if transcription else "",
        account_for(fields, (*_PLACE, *keys, "text", "choices"), fix) or transcription == "###",
        texts=transcription,
        scores=documents.score(region),
    )


def _is_region(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in _PLACE)


def _merged(parts: list[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
    """A region's shape, class, text and choices may be separate results, with the same key."""
    regions: dict[str, dict[str, Any]] = {}
    for key, part in parts:
        region = regions.setdefault(key, {})
        choices = group(region, "choices", list) + group(part, "choices", list)
        region |= part | {"choices": choices}
    return list(regions.values())


def _full_regions(task: Any, source: str) -> list[dict[str, Any]] | None:
    """The regions of a task of the full JSON, or None if nobody has labelled it."""
    done = [one for one in group(task, source, list) if not isinstance(one, int)]
    done = [one for one in done if text(one, "was_cancelled", "False") != "True"]
    if not done:
        return None
    chosen = max(reversed(done), key=lambda one: text(one, "ground_truth", "") == "True")
    parts = []
    for index, result in enumerate(group(chosen, "result", list)):
        if _is_region(value := group(result, "value", dict)):
            shared = {key: result[key] for key in (*_SIZE, "score") if key in result}
            parts.append((text(result, "id", f"#{index}"), shared | value))
    return _merged(parts)


def _flat_regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The same for JSON-MIN and CSV, which have a list for each control, and no ids."""
    parts = []
    for key, value in task.items():
        values = value if isinstance(value, list) else [value]
        if any(isinstance(v, str) and IGNORE_FLAG.fullmatch(plain(v[:40])) for v in values):
            raise LabelError(f"`{key}` does not say which region it marks. Export as JSON.")
        seen: dict[str, int] = {}
        for region in filter(_is_region, values):
            place = numbers(region, "points") if "points" in region else []
            where = str(place + [documents.optional_number(region, name) for name in _NUMBERS])
            seen[where] = seen.get(where, 0) + 1
            parts.append((f"{where} {seen[where]}", region))
    return _merged(parts) if parts or task.get("annotation_id") else None


def _read_tasks(file: LabelFile, tasks: Any) -> Iterator[ImageLabels]:
    if not isinstance(tasks, list) or not all(isinstance(task, dict) for task in tasks):
        raise LabelError("is not a list of Label Studio's tasks. Export it as JSON.")
    # Predictions count only in a file that has no annotations, as `rotdet predict` writes it.
    source = "annotations" if any(task.get("annotations") for task in tasks) else "predictions"
    images: dict[Path, ImageLabels] = {}
    for index, task in enumerate(tasks, 1):
        with file.at(None, f"task {index}"):
            is_full = isinstance(task.get("data"), dict)
            regions = _full_regions(task, source) if is_full else _flat_regions(task)
            if regions is None:
                continue
            labels = ImageLabels(file, _image(task["data"] if is_full else task))
            if labels.image in images or (is_full and len(task[source]) > 1):
                file.note("of its annotations, the ground truth or else the last is read.")
            for region in regions:
                _add(labels, region)
            images[labels.image] = labels
    yield from images.values()


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    return _read_tasks(file, load_json(file))


def _read_csv(file: LabelFile) -> Iterator[ImageLabels]:
    tasks: list[dict[str, Any]] = []
    for _, row in csv_rows(file, ["annotation_id"]):
        tasks.append({k: parse_json(v) if _LIST.match(v) else v.strip() for k, v in row.items()})
        if any(isinstance(cell, str) and _SIZE[0] in cell for cell in tasks[-1].values()):
            raise LabelError(f"task {len(tasks)} has damaged regions. Export as JSON.")
    return _read_tasks(file, tasks)


def _place(shape: Shape, size: tuple[int, int], predicted: bool) -> dict[str, Any]:
    """Label Studio rejects a prediction with any number over 100%, as at the image's border."""
    points = [[100 * x / size[0], 100 * y / size[1]] for x, y in shape.corners]
    if shape.box:
        # A box can be given from any of its corners, so one of them usually fits. That would
        # move its front, though.
        for corner in (0,) if shape.has_front else (0, 2, 1, 3):
            (x, y), (w, h) = points[corner], shape.box[2:4][:: -1 if corner % 2 else 1]
            place = {"x": x, "y": y, "width": 100 * w / size[0], "height": 100 * h / size[1]}
            if max(place.values()) <= 100:
                return place | {"rotation": (shape.box[4] + 90 * corner) % 360}
    if predicted:
        points = [[min(x, 100), min(y, 100)] for x, y in points]
    return {"points": points, "closed": True}


def _results(shape: Shape, key: str, image: OutputImage) -> Iterator[dict[str, Any]]:
    """A region's shape, and its flag and text, which are results of their own."""
    assert image.size is not None
    place = _place(shape, image.size, image.predicted)
    control, kind = ("label", "rectanglelabels") if "x" in place else ("outline", "polygonlabels")
    parts = [(control, kind, kind, shape.name)]
    if shape.ignore:
        parts.append(("flags", "choices", "choices", "difficult"))
    if shape.text:
        parts.append(("transcription", "textarea", "text", shape.text))
    for control, kind, field, word in parts:
        yield {
            "id": key,
            "type": kind,
            "from_name": control,
            "to_name": "image",
            **dict(zip(_SIZE, image.size, strict=True)),
            "image_rotation": 0,
            "value": place | {field: [word]},
            **({} if shape.score is None else {"score": shape.score}),
        }


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    tasks = []
    for image in images:
        shapes = enumerate(shapes_of(image, classes), 1)
        entry: dict[str, Any] = {
            "result": [part for i, shape in shapes for part in _results(shape, f"r{i}", image)]
        }
        if image.predicted:
            scores = image.objects.scores
            entry |= {"model_version": "rotdet", "score": scores.mean() if len(scores) else 0}
        address = _LOCAL_FILES + quote(f"{image.folder}{image.file}")
        kind = "predictions" if image.predicted else "annotations"
        tasks.append({"data": {"image": address}, kind: [entry]})
    yield "tasks.json", json.dumps(tasks)


def _interface(folders: dict[str, str], classes: Sequence[str]) -> Files:
    """The project's labelling interface, with the controls that the tasks name."""
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    control = functools.partial(SubElement, view, toName="image")
    for tag, name in (("RectangleLabels", "label"), ("PolygonLabels", "outline")):
        labels = control(tag, name=name)
        for value in classes:
            SubElement(labels, "Label", value=value)
    SubElement(control("Choices", name="flags", perRegion="true"), "Choice", value="difficult")
    control("TextArea", name="transcription", perRegion="true")
    indent(view)
    yield "labeling_config.xml", tostring(view, "unicode") + "\n"


_WRITER = Writer(_write, index=_interface, needs_size=True, keeps=("ignore", "texts"))
FORMAT = Format(".json", _recognises, _read, _WRITER)
CSV = Format(".csv", containing(b"annotation_id", b"original_width"), _read_csv)
