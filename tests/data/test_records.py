import sys
import types

import numpy as np
import pytest

from rotdet import InputError
from rotdet.images.pixels import Levels
from rotdet.inference.choices import Prediction, Scale
from tests.support import detections, rectangle

SHAPES = [rectangle(10, 20, 50, 30), rectangle(60, 0, 70, 40), [[5, 0], [9, 3], [6, 7], [2, 4]]]
PLAIN = detections(SHAPES, [0.9, 0.6, 0.3], [0, 1, 0], ("Small vehicle", "<b>", "plane"))
FOUND = Prediction(**vars(PLAIN), scale=Scale(2, "set"), levels=Levels().with_limits([0, 100]))


def test_every_selection_is_a_prediction_again():
    for chosen, scores in [
        (FOUND[FOUND.scores > 0.5], [0.9, 0.6]),
        (FOUND[-1], [0.3]),
        (FOUND[[2, 0]], [0.3, 0.9]),
        (FOUND[1:], [0.6, 0.3]),
        (FOUND["small-vehicle"], [0.9, 0.3]),
        (FOUND["plane"], []),
        (FOUND.filter(min_score=0.6), [0.9, 0.6]),
        (FOUND.filter(["plane", 0], min_score=0.5), [0.9]),
        (FOUND.filter([]), []),
    ]:
        assert (chosen.scores.tolist(), chosen.scale.factor) == (scores, 2)
        assert chosen.corners.shape == (len(scores), 4, 2)
    assert [one.names for one in FOUND] == [["Small vehicle"], ["<b>"], ["Small vehicle"]]


@pytest.mark.parametrize("stranger", ["planes", 3, -1])
def test_a_class_that_the_model_lacks_is_refused(stranger):
    with pytest.raises(InputError, match="Unknown class"):
        FOUND.filter(stranger)


def test_a_table_has_one_flat_column_for_each_figure():
    table = FOUND.to_table()
    first = ["Small vehicle", 0, 0.9, 30, 25, 40, 10, 0, 10, 20, 50, 20, 50, 30, 10, 30]
    assert " ".join(table) == "class label score cx cy w h theta x1 y1 x2 y2 x3 y3 x4 y4"
    assert [column[0] for column in table.values()] == pytest.approx(first)
    assert {np.shape(column) for column in FOUND[:0].to_table().values()} == {(0,)}


def test_supervision_gets_bounds_corners_and_names(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", types.SimpleNamespace(Detections=dict))
    given = FOUND[2].to_supervision()
    assert given["xyxy"].tolist() == [[2, 0, 9, 7]] and given["class_id"].tolist() == [0]
    assert given["data"]["xyxyxyxy"].tolist() == SHAPES[2:]
    assert given["data"]["class_name"].tolist() == ["Small vehicle"]


def test_detections_show_as_a_short_table():
    assert repr(FOUND).splitlines()[0] == "Detections: 2 Small vehicle, 1 <b>."
    assert len(repr(PLAIN[[0] * 500]).splitlines()) == 12 and repr(PLAIN[:0]) == "Detections: none."
    assert "<td>&lt;b&gt;</td>" in FOUND._repr_html_() and "<b>" not in FOUND._repr_html_()


def test_a_plot_is_in_the_images_pixels_and_at_the_models_levels():
    (axes,) = FOUND.plot(np.full((1500, 2000), 40, np.uint16)).axes
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 2000), (1500, 0))
    pixels = axes.images[0].get_array()
    assert pixels[500, 500].tolist() == [102] * 3 and np.ptp(pixels[:30, :40]) > 100
