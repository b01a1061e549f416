"""PPOCRLabel and PaddleOCR: one line per image, with its path, a tab and a JSON list."""

import re
from collections.abc import Iterator, Sequence

from rotdet.labels.formats.base import Format, ImageLabels, LabelError, LabelFile, image_path
from rotdet.labels.formats.documents import group, numbers, parse_json, score, text
from rotdet.labels.formats.leftovers import account_for

_START = re.compile(rb'\t\s*\[\s*\{\s*"(transcription|points|difficult|label)"')


def _recognises(files: Sequence[LabelFile]) -> bool:
    return any(_START.search(file.content, 0, 1 << 16) for file in files)


def _read(file: LabelFile) -> Iterator[ImageLabels]:
    for number, line in enumerate(re.split(r"\r\n?|\n", file.text), 1):
        if not line.strip():
            continue
        with file.at(number):
            path, tab, listed = line.strip().partition("\t")
            if not tab:
                raise LabelError("expected an image's path, a tab, and a JSON list of objects.")
            labels = ImageLabels(file, image_path(path))
            for item in group({"objects": parse_json(listed)}, "objects", list):
                words = text(item, "transcription", "")
                ignore = account_for(item, ("points", "transcription")) or words in ("###", "*")
                labels.add(numbers(item, "points"), "text", ignore, texts=words, scores=score(item))
            yield labels


FORMAT = Format(".txt", _recognises, _read, protocol="icdar")
