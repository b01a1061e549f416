import numpy as np
import pytest
from PIL import Image

from rotdet import read_dataset
from rotdet.images.pixels import Levels
from rotdet.images.tiling import choose_sizing
from rotdet.pipeline.augment import Augmentation
from rotdet.training.feeding import default_workers, device_batches
from rotdet.training.schedule import Clock
from tests.support import write_tree

IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def images_of_a_run(folder, first_step=0, **options):
    """The batches of a run of 12 steps on one image, as its device has them."""
    if not (data := folder / "data").exists():
        write_tree(data, {"labelTxt/a.txt": "9 9 40 9 40 30 9 30 boat 0", "images/a.png": b""})
        Image.fromarray(IMAGE).save(data / "images/a.png")
    samples = read_dataset(data).samples
    clock = Clock(12, 0, 0, first_step, first_step / 12)
    batches = device_batches(
        samples,
        clock,
        origin=data,
        cache=str(folder / "cache"),
        sizing=choose_sizing(samples, 64, "auto", 1.0),
        levels=Levels(),
        crop_size=64,
        augmentation=Augmentation("both", rotate_probability=0.5),
        balance=False,
        batch_size=8,
        accumulate=1,
        seed=0,
        **options,
    )
    images = []
    for batch in batches:
        images.append(batch["image"])
        clock.tick(0)
    return np.reshape(images, (-1, 8, 64, 64, 3))


@pytest.mark.parametrize(("share", "steps"), [(0, 0), (0.25, 3), (1, 12)])
def test_the_plain_finish_has_no_flips_or_turns(tmp_path, share, steps):
    plain = (images_of_a_run(tmp_path, plain_finish=share) == IMAGE).all(axis=(1, 2, 3, 4))
    assert plain.tolist() == [False] * (12 - steps) + [True] * steps


def test_a_run_resumed_with_workers_gets_the_same_batches_on_its_device(tmp_path):
    whole = images_of_a_run(tmp_path, plain_finish=0)
    np.testing.assert_array_equal(
        images_of_a_run(tmp_path, 1, plain_finish=0, workers=1), whole[1:]
    )


def test_a_laptop_starts_no_workers_and_accelerators_get_the_cores():
    assert default_workers("cpu", 1, 2) == default_workers("cpu", 1, 12) == 0
    assert default_workers("gpu", 1, 2) == 2
    assert default_workers("gpu", 8, 96) == 64
    assert default_workers("tpu", 4, 240) == 32
