import dataclasses
import threading
import types

import jax
import numpy as np
import pytest
import rasterio
from PIL import Image

from rotdet import InputError
from rotdet.detectors.head_output import HeadOutput
from rotdet.images.tiling import Sizing
from rotdet.inference import batches, views
from rotdet.inference.candidates import CutOffs
from rotdet.inference.reading import read_together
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


def test_a_cpu_keeps_what_the_compiled_nms_of_an_accelerator_keeps():
    random, count = np.random.default_rng(0), 600
    boxes = random.uniform([0, 0, 20, 8, -1.5], [200, 200, 40, 20, 1.5], (1, count, 5))
    boxes, logits = (jax.numpy.asarray(x) for x in (boxes, random.normal(size=(1, count, 2))))
    as_they_are = types.SimpleNamespace(decode=lambda outputs, anchors: anchors)
    head = HeadOutput(logits, boxes, boxes, as_they_are, None)
    runner = batches.Runner(types.SimpleNamespace(apply=lambda variables, images: [head]))
    view, limit = np.zeros((192, 224, 3), np.uint8), 336  # Not a multiple of those decoded at once.
    compiled = jax.jit(lambda lowest: head.detect(limit, lowest, 0.3))
    for lowest in (0.001, 0.75, 0.9, 1.0):  # More than the limit pass, two turns' worth, few, none.
        (kept,) = runner.run({}, [view], CutOffs(lowest, 1.0, 0.3))
        *expected, mask = jax.device_get(compiled(lowest))
        for found, wanted in zip(kept, expected, strict=True):
            np.testing.assert_allclose(found, wanted[mask], rtol=1e-6)


def test_several_images_are_read_at_once_and_in_order_and_all_are_closed():
    together, closed = threading.Barrier(3, timeout=10), []

    def image(number):
        try:
            if number < 3:
                together.wait()
            yield from (f"{number}a", f"{number}b")
        finally:
            closed.append(number)

    items = read_together(((image(number), True) for number in range(9)), 3)
    assert [next(items) for _ in range(3)] == ["0a", "0b", "1a"]
    items.close()
    assert sorted(closed) == [0, 1, 2, 3]


def test_with_several_readers_an_array_is_read_before_its_owner_fills_it_again(tmp_path):
    Image.fromarray(painted(9)).save(file := tmp_path / "nine.png")

    def camera():
        frame = painted(0)
        for count in (1, 2, 3):
            frame[:] = painted(count)
            yield from (file, frame, tmp_path / "absent.png")

    finder = cell_detector()
    finder._readers = 4
    results = finder.attempts(camera(), scales=(0.125, 1))  # Only the later view shows the cells.
    counts = [None if isinstance(x, InputError) else len(x) for x in results]
    assert counts == [9, 1, None, 9, 2, None, 9, 3, None]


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
