"""rotdet's own `detections.json`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rotdet import geometry
from rotdet.labels.formats import documents
from rotdet.labels.formats.base import (
    Files,
    Format,
    ImageLabels,
    LabelFile,
    OutputImage,
    Writer,
    containing,
    image_path,
)
from rotdet.labels.formats.documents import group, load_json, numbers, text
from rotdet.labels.formats.leftovers import account_for


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    content = load_json(file)
    classes = [text({"classes": name}, "classes") for name in group(content, "classes", list)]
    for number, image in enumerate(group(content, "images", list, required=True), 1):
        with file.at(None, f"image {number}"):
            path = image_path(text(image, "file", "") or text(image, "name"))
            sides = dict(zip("wh", group(image, "size", list), strict=False))
            labels = ImageLabels(file, path, documents.size(sides, "w", "h"), classes=classes)
            for found in group(image, "detections", list, required=True):
                outline, name = numbers(found, "corners"), text(found, "class")
                ignore, score = account_for(found, ()), documents.score(found)
                labels.add(outline, name, ignore, scores=score, has_front="heading" in found)
            yield labels


def _write(images: Sequence[OutputImage], classes: Sequence[str]) -> Files:
    def entry(image: OutputImage) -> dict[str, Any]:
        found = image.objects
        columns = {
            "class": [classes[label] for label in found.labels],
            "score": found.scores.round(8).tolist(),
            "box": geometry.from_points(found.corners).round(4).tolist(),
            "corners": found.corners.round(3).tolist(),
        }
        if image.has_headings:
            columns["heading"] = geometry.headings(found.corners).round(4).tolist()
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        file = image.image and str(image.image)
        return {"name": image.name, "file": file, "size": image.size, "detections": rows}

    yield "detections.json", json.dumps({"classes": classes, "images": list(map(entry, images))})


_recognises = containing(b'"classes"', b'"images"', b'"detections"')
FORMAT = Format(".json", _recognises, _read, Writer(results=_write), holds_results=True)
