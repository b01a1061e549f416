import dataclasses
import itertools

import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw

from rotdet.evaluation.mistakes import Mistake
from rotdet.images.pixels import Levels
from rotdet.plots.drawing import draw_detections, draw_mistake
from tests.support import detections, rectangle, sample


@pytest.fixture
def written(monkeypatch):
    """Each text that gets drawn, with the rectangle that Pillow says it covers."""
    texts, draw = [], ImageDraw.ImageDraw.text

    def record(pen, place, text, colour, font, anchor=None):
        texts.append((text, shapely.box(*pen.textbbox(place, text, font, anchor))))
        draw(pen, place, text, colour, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return texts


@pytest.mark.parametrize(("count", "spread"), [(4, 20), (30, 60), (30, 490), (300, 490)])
def test_captions_stay_apart_and_inside_and_name_every_class(written, count, spread):
    rng, classes = np.random.default_rng(0), ("small-vehicle", "ship", "long " * 40)
    corners = [rectangle(x, y, x + 20, y + 8) for x, y in 490 - rng.uniform(0, spread, (count, 2))]
    found = detections(corners, rng.random(count), np.arange(count) % 3, classes)
    draw_detections(np.zeros((512, 512, 3), np.uint8), found)
    assert {text[:4] for text, _ in written} == {"smal", "ship", "long"}
    assert all(shapely.box(0, 0, 512, 512).covers(place) for _, place in written)
    for (_, one), (_, other) in itertools.combinations(written, 2):
        assert one.intersection(other).area == 0


def test_a_mistakes_reason_is_whole_and_beneath_its_picture(written, tmp_path):
    Image.new("RGB", (40, 200)).save(tmp_path / "a.png")
    truth = dataclasses.replace(sample([rectangle(5, 5, 30, 30)]), image=tmp_path / "a.png")
    reason = "ground-track-field 0.83: labelled soccer-ball-field"
    card = draw_mistake(Mistake(truth, detections([], []), truth.corners[0], reason), Levels())
    assert " ".join(text for text, _ in written) == f"{reason} a"
    assert all(shapely.box(0, 320, *card.size).covers(place) for _, place in written)
