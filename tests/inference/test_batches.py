import dataclasses

import jax
import numpy as np
import pytest
import rasterio
from PIL import Image

from rotdet import InputError
from rotdet.images.tiling import Sizing
from rotdet.inference import batches, views
from tests.inference.painted import cell_detector, painted
from tests.support import python

TILED = Sizing(256, 1.0, (), 12, side_range=(8, 4000))


@pytest.mark.parametrize("proposals", [None, 128])
def test_no_cap_cuts_a_crowd_of_objects(proposals):
    finder = cell_detector(proposals=proposals)
    for count in (3, 625):
        assert len(finder(painted(count))) == count
        assert np.sum(finder(painted(count), min_score=0.001).scores > 0.5) == count


def test_doubtful_candidates_cause_no_second_run_and_new_variables_are_used():
    finder = cell_detector()
    assert len(finder(painted(3), min_score=0.001)) == 512  # Black cells score 0.018.
    finder.variables = {"grey": np.float32(300)}
    assert len(finder(painted(3))) == 0
    assert len(finder.network.compiled) == 1


def test_an_image_that_fails_midway_is_reported_and_leaves_nothing_behind(tmp_path):
    scene, profile = tmp_path / "scene.tif", {"dtype": "uint8", "compress": "deflate"}
    placement = rasterio.Affine(2, 0, 0, 0, -2, 0)
    with rasterio.open(scene, "w", "GTiff", 256, 3072, 1, transform=placement, **profile) as tiff:
        tiff.write(painted(10**6, 256, 3072)[..., 0] * (np.arange(256) < 8), 1)
    scene.write_bytes(scene.read_bytes()[:-100] + b"\xff" * 100)
    Image.fromarray(painted(5)).save(tmp_path / "good.png")
    images, progress = [painted(2), scene, tmp_path / "good.png", tmp_path / "absent.png"], []
    finder = cell_detector(TILED)
    first, broken, good, absent = finder.attempts(images, on_progress=progress.append)
    assert any(1 < done < 2 for done in progress) and progress[-1] == 4
    assert (len(first), len(good)) == (2, 5)
    assert "scene.tif: cannot read" in str(broken) and "absent.png" in str(absent)
    with pytest.raises(InputError, match=r"scene\.tif"):
        finder(images)


def test_on_an_accelerator_a_mixed_folder_runs_in_full_batches_and_keeps_its_order(monkeypatch):
    monkeypatch.setattr(batches, "on_accelerator", lambda: True)
    sent, fetch = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda found: sent.append(1) or fetch(found))
    # The first is the only one of its shape, and is sent off when it has waited long enough.
    sizes = [(512, 64)] + [(256, 256), (256, 128)] * 40
    finder = cell_detector(dataclasses.replace(TILED, side_range=(64, 256)))
    images = [painted(count, *size) for count, size in enumerate(sizes)]
    assert list(map(len, finder(images, scale=1))) == list(range(81))
    assert sorted(finder.network.compiled) == [(8, 160, 256, 3), (8, 256, 256, 3), (8, 512, 512, 3)]
    assert len(sent) == 1 + 5 + 5
    assert len(finder(painted(4))) == 4 and finder.network.compiled[-1] == (1, 256, 256, 3)


def shapes_run(sizing, size):
    tiles = [view.tile.size for view in views.plan_views(sizing, size, [1], False)]
    blanks = [np.broadcast_to(np.uint8(0), (height, width, 3)) for width, height in tiles]
    return [views.padded(sizing, blank, False).shape[:2] for blank in blanks]


FITTED_512 = Sizing(512, 1.0, (200, 700), 150)
TILED_720P = Sizing(512, 1.0, (), 200, side_range=(1280, 1280))


@pytest.mark.parametrize(
    "sizing", [FITTED_512, TILED_720P, TILED, Sizing(288, 0.25, (400, 1300), 700)]
)
def test_200_sizes_of_image_run_in_at_most_six_shapes(sizing):
    sizes = np.exp(np.random.default_rng(0).uniform(np.log(100), np.log(2500), (200, 2)))
    assert len({shape for size in sizes.astype(int) for shape in shapes_run(sizing, size)}) <= 6


@pytest.mark.parametrize(
    ("sizing", "size", "shape"),
    [
        (FITTED_512, (500, 333), (352, 512)),
        (FITTED_512, (640, 480), (384, 512)),
        (FITTED_512, (480, 640), (512, 384)),
        (FITTED_512, (640, 360), (288, 512)),
        (TILED_720P, (1280, 720), (736, 1280)),
        (TILED, (1280, 720), (736, 1280)),
        (Sizing(512, 0.5, (), 200, side_range=(3840, 3840)), (3840, 2160), (1088, 1920)),
    ],
)
def test_an_image_of_common_proportions_runs_whole_with_little_padding(sizing, size, shape):
    assert shapes_run(sizing, size) == [shape]


ON_THREE_DEVICES = """
import jax
from tests.inference.painted import cell_detector, painted

used, fetch = set(), jax.device_get
jax.device_get = lambda found: used.update(found[0].devices()) or fetch(found)
print([len(found) for found in cell_detector()([painted(n) for n in (1, 2, 3, 4, 5)])], len(used))
"""


def test_every_local_device_takes_a_share():
    finished = python("-c", ON_THREE_DEVICES, JAX_NUM_CPU_DEVICES="3")
    assert finished.stdout.strip() == "[1, 2, 3, 4, 5] 3", finished.stderr
