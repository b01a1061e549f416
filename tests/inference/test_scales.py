import dataclasses

import cv2
import numpy as np
import pytest
import rasterio

from rotdet import InputError
from rotdet.data.synthetic import make_scene
from rotdet.images.tiling import Sizing, choose_sizing, with_pixel_sizes
from rotdet.inference import detector as detector_module
from rotdet.inference.candidates import Kept
from rotdet.inference.choices import describe_choices
from rotdet.inference.scale_search import search_scale
from tests.inference.painted import FITTED, cell_detector, painted
from tests.inference.test_detector import ap50
from tests.support import rectangle, sample


@pytest.mark.parametrize("factor", [4, 0.5])
def test_an_image_at_another_scale_is_detected_as_well(detector, factor):
    for seed in (7, 8):  # Enlarged, their objects break into confident pieces.
        image, boxes, labels = make_scene(np.random.default_rng(seed))
        method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
        image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=method)
        assert detector(image).scale == (1 / factor, "search")
        assert ap50(detector, image, boxes * [factor, factor, factor, factor, 1], labels) > 0.7


def search_sea(length, places):
    """Searches 4,096 px of sea with a model that sees ships from 24 to 60 px long."""
    sea, windows = np.full((4096, 4096), 20, np.uint8), []
    for x, y in places:
        sea[y : y + length // 4, x : x + length] = 250

    def read(window, size):
        part = sea[window[1] : window[3], window[0] : window[2]]
        return np.dstack([cv2.resize(part, size, interpolation=cv2.INTER_AREA)] * 3)

    def detect(views):
        windows.extend(views)
        for view in views:
            _, _, sizes, centres = cv2.connectedComponentsWithStats(np.uint8(view[..., 0] > 130))
            boxes = np.c_[centres + 0.5, sizes[:, 2:4], 0 * sizes[:, 0]][1:]
            boxes = boxes[(boxes[:, 2] >= 24) & (boxes[:, 2] <= 60)]
            yield Kept(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int))

    return search_scale(Sizing(128, 1.0, (), 50), (4096, 4096), read, detect), len(windows)


@pytest.mark.parametrize(("length", "expected"), [(20, 2), (40, 1), (160, 0.25)])
def test_a_few_ships_on_open_sea_are_enough_and_cost_few_windows(length, expected):
    scale, windows = search_sea(length, [(2570, 3600), (1040, 1550)])
    assert scale == expected and windows <= 6 * 16  # The whole scene is 1,024 windows.


def test_without_evidence_the_scale_of_training_stays():
    assert search_sea(40, [])[0] == 1


def test_only_images_of_unfamiliar_size_are_searched(monkeypatch, tmp_path):
    monkeypatch.setattr(detector_module, "search_scale", lambda *_: 0.125)

    finder = cell_detector()

    def reason(sizing, image, **options):
        finder.run.sizing = sizing
        return finder(image, **options).scale.reason

    sides = 64, 176, 384, 400
    found = finder([painted(0, side, 64) for side in sides])
    assert [f.scale.reason for f in found] == ["search", "training", "training", "search"]
    assert reason(FITTED, painted(0), scale="search") == "search"
    cv2.imwrite(tmp_path / "a.png", painted(0))
    labelled = dataclasses.replace(sample([]), image=tmp_path / "a.png")
    sides_unknown = Sizing(256, 1.0, (), 12)
    assert reason(sides_unknown, labelled) == "training"
    assert reason(sides_unknown, labelled.image) == "search"
    assert reason(dataclasses.replace(sides_unknown, side_range=(900, 4000)), labelled) == "search"


def geotiff(path, metres, side=256):
    placement = rasterio.Affine(metres, 0, 5e5, 0, -metres, 5e6)
    with rasterio.open(path, "w", "GTiff", side, side, 1, "EPSG:32633", placement, "uint8") as tiff:
        tiff.write(painted(1, side, side)[..., 0], 1)
    return dataclasses.replace(sample([rectangle(0, 0, 9, 4)]), image=path, size=(side, side))


def test_the_ground_size_of_pixels_decides_where_training_had_one(tmp_path):
    training = [geotiff(tmp_path / f"{metres}.tif", metres, 512) for metres in (1, 1.5, 2)]
    sizing = with_pixel_sizes(choose_sizing(training, 256, "fit", 1.0), training)
    assert sizing.pixel_sizes == pytest.approx((2, 3, 4), rel=1e-3)  # Halved to fit.
    finder = cell_detector(sizing)
    found = finder([geotiff(tmp_path / f"new{m}.tif", m, 64).image for m in (0.3, 1.9, 6)])
    assert [f.scale.factor for f in found] == pytest.approx([0.1, 0.5, 2], rel=1e-3)
    assert describe_choices(found) == [
        "Scale for 2 images: 0.1 to 2 (from the ground size of the pixels). --scale sets another.",
        "Scale for 1 image: 0.5 (as in training).",
    ]
    with pytest.raises(InputError, match=r"far\.tif: its pixels are 60 m wide.* at 3 m"):
        finder(geotiff(tmp_path / "far.tif", 60).image)


def test_scale_and_levels_can_be_set_and_are_printed(trained, cli, tmp_path):
    image = cv2.imread(trained / "scenes/test/images/test0000.png")
    cv2.imwrite(tmp_path / "deep.png", image.astype(np.uint16) * 257)
    command = "predict", "--model", trained, tmp_path / "deep.png", "--out", tmp_path / "out"
    said = cli(*command, "--scale", "0.75", "--levels", "10,60000")[2]
    assert "Scale for 1 image: 0.75 (as set)" in said and "10 to 60000 (as set)" in said
    for flag, value in (("--scale", "0"), ("--scale", "big"), ("--levels", "9,1")):
        status, _, said = cli(*command, flag, value)
        assert status == 2 and flag[3:] in said and value in said


def test_set_levels_change_the_pixels_and_widened_bytes_do_not():
    finder, dim = cell_detector(), painted(7) // 4
    assert len(finder(dim)) == len(finder(dim.astype(np.uint16) * 257)) == 0
    assert len(finder(dim, levels=(0, 63))) == 7
