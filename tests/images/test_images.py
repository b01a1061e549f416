import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from rotdet import InputError, read_dataset
from rotdet.images.pixels import Levels, read_window
from rotdet.images.rasters import check_complete, open_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
RAMP = np.linspace(1000, 3000, 1200).reshape(30, 40).astype(np.uint16)


def load(path, levels=None, **options):
    levels = levels or Levels()
    with open_image(path, levels.bands, **options) as raster:
        return read_window(raster, levels.for_image(raster), (0, 0, *raster.size), raster.size)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_any_mode_gives_its_true_colours(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(load(tmp_path / f"a.{suffix}"), image.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_are_stretched_not_clipped_or_crushed(tmp_path, channels, suffix):
    cv2.imwrite(tmp_path / f"a.{suffix}", np.dstack([RAMP] * channels))
    expected = (RAMP - 1000) / 2000 * 255
    np.testing.assert_allclose(load(tmp_path / f"a.{suffix}")[..., 1], expected, atol=1)
    saved = Levels((), [0] * 3, [5100] * 3)
    np.testing.assert_allclose(load(tmp_path / f"a.{suffix}", saved)[..., 1], RAMP / 20, atol=0.51)


def test_bands_are_chosen_or_counted(tmp_path):
    bands = np.concatenate([RGB, 255 - RGB], axis=-1)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 40, 30, 6, dtype="uint8", photometric="minisblack"
    ) as tiff:
        tiff.write(np.moveaxis(bands, -1, 0))
    with pytest.raises(InputError, match=r"a\.tif: has 6 bands"):
        load(tmp_path / "a.tif")
    np.testing.assert_array_equal(
        load(tmp_path / "a.tif", Levels((5, 3, 1))), bands[..., [4, 2, 0]]
    )


def test_pages_are_counted(tmp_path):
    page = Image.fromarray(RGB)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page, page])
    with pytest.raises(InputError, match="has 3 pages"):
        load(tmp_path / "a.tif")


def test_exif_rotation_applies_except_to_msra(tmp_path, cli):
    exif = Image.Exif()
    exif[0x0112] = 6
    for folder, label, text in (
        ("d", "a.txt", "1 1 9 1 9 9 1 9 x"),
        ("m", "a.gt", "0 0 1 1 8 8 0"),
    ):
        (tmp_path / folder).mkdir()
        Image.fromarray(RGB).save(tmp_path / folder / "a.png", exif=exif)
        (tmp_path / folder / label).write_text(text)
    np.testing.assert_array_equal(load(tmp_path / "d/a.png"), np.rot90(RGB, -1))
    assert read_dataset(tmp_path / "d").split("all")[0].size == (30, 40)
    cli("convert", tmp_path / "m", "--to", "dota", "--out", tmp_path / "converted")
    for folder in ("m", "converted"):
        (sample,) = read_dataset(tmp_path / folder).split("all")
        assert sample.size == (40, 30)
        np.testing.assert_array_equal(load(sample.image, apply_exif=sample.apply_exif), RGB)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif"])
def test_a_truncated_image_is_named(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RGB).save(path)
    check_complete(path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"a.{suffix}: cannot read this image"):
        check_complete(path)


def test_the_size_limit_is_stated_and_can_be_changed(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    monkeypatch.setenv("ROTDET_MAX_PIXELS", "1000")
    with pytest.raises(InputError, match="over the limit of 1,000 pixels"):
        load(tmp_path / "a.png")
