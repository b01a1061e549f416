import dataclasses

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps

from rotdet import InputError, read_dataset
from rotdet.data.objects import Objects
from rotdet.data.records import Sample
from rotdet.images.pixels import Levels, read_window
from rotdet.images.rasters import check_complete, open_image, read_header, upright_size
from tests.images.scenes import write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
RAMP = np.linspace(1000, 3000, 1200).reshape(30, 40).astype(np.uint16)
# Dark speckle, and a ship on under a thousandth of the pixels.
SEA = np.random.default_rng(0).rayleigh(18, (100, 120)).astype(np.uint8)
SEA[50:52, 60:64] = 255


def fitted(*paths):
    levels = Levels().fitted([Sample(path.stem, Objects.none(), path, path) for path in paths])
    return Levels(**dataclasses.asdict(levels))


def noisy(pixels, white):
    """As a sensor of that depth would give them, with every value in use."""
    noise = np.random.default_rng(1).uniform(-0.4, 0.4, pixels.shape)
    return ((pixels + noise).clip(0, 255) * white / 255).round().astype(np.uint16)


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
    for read in (load, lambda path: check_complete(path, bands=())):
        with pytest.raises(InputError, match=r"a\.tif: has 6 bands"):
            read(tmp_path / "a.tif")
    np.testing.assert_array_equal(
        load(tmp_path / "a.tif", Levels((5, 3, 1))), bands[..., [4, 2, 0]]
    )


def test_pages_are_counted(tmp_path):
    page = Image.fromarray(RGB)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page, page])
    for read in (load, read_header, check_complete):
        with pytest.raises(InputError, match="has 3 pages"):
            read(tmp_path / "a.tif")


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


def test_pillows_own_size_guard_is_neither_applied_nor_lifted(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(load(tmp_path / "a.png"), RGB)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    ("white", "dtype"),
    [(1, "float32"), (255, "float32"), (255, "int16"), (65535, "float32")]
    + [(white, "uint16") for white in (255, 1023, 2047, 4080, 4095, 16383, 65280, 65535)],
)
@pytest.mark.parametrize("picture", [SEA, SEA.clip(0, 90)], ids=["ship", "empty sea"])
def test_the_same_picture_in_wider_numbers_gives_the_same_bytes(tmp_path, picture, white, dtype):
    wide = picture * (white / 255)
    wide = (wide if dtype == "float32" else wide.round()).astype(dtype)
    for image in (wide, write_raster(tmp_path / "a.tif", wide)):
        np.testing.assert_array_equal(load(image)[..., 0], picture)


@pytest.mark.parametrize("bits", [10, 11, 12, 14, 16])
def test_open_sea_from_a_deep_sensor_is_not_brightened(tmp_path, bits):
    filling = write_raster(tmp_path / "a.tif", noisy(SEA, 2**bits - 1))
    np.testing.assert_allclose(load(filling)[..., 0], SEA, atol=1)
    if bits < 16:
        empty = SEA.clip(0, 90)
        declaring = write_raster(tmp_path / "b.tif", noisy(empty, 2**bits - 1), nbits=bits)
        np.testing.assert_allclose(load(declaring)[..., 0], empty, atol=1)


def test_an_unknown_range_is_shown_as_bright_as_the_training_images(tmp_path):
    levels = fitted(write_raster(tmp_path / "trained.tif", SEA))
    radar = noisy(SEA, 1400)
    for glint in (1400, 65000):
        radar[0, 0] = glint
        shown = load(write_raster(tmp_path / "a.tif", radar), levels)
        assert np.median(shown) == pytest.approx(np.median(SEA), abs=1)


@pytest.mark.parametrize("trained", [SEA * np.uint16(257), noisy(SEA, 4095)])
def test_a_deep_model_sees_the_same_bytes_at_any_depth(tmp_path, trained):
    levels = fitted(write_raster(tmp_path / "trained.tif", trained))
    for image in (trained, SEA, SEA * np.uint16(257), (SEA / 255).astype(np.float32)):
        shown = load(write_raster(tmp_path / "a.tif", image), levels)
        np.testing.assert_allclose(shown[..., 0], SEA, atol=1)


def test_a_dark_image_keeps_the_levels_of_training(tmp_path):
    saved = Levels((), [0] * 3, [5100] * 3)
    shown = load(write_raster(tmp_path / "a.tif", SEA.astype(np.uint16)), saved)
    np.testing.assert_allclose(shown[..., 0], SEA / 20, atol=0.51)


def test_levels_that_are_set_win_and_are_described():
    levels = Levels((), [0] * 3, [9] * 3).with_limits([10, 61])
    for image in (SEA, SEA.astype(np.uint16)):
        np.testing.assert_array_equal(load(image, levels)[..., 0], (SEA.clip(10, 61) - 10) * 5)
    assert str(levels) == "10 to 61 (as set)"
    for limits in ([5, 5], [1], [0, float("inf")]):
        with pytest.raises(InputError, match="the lower first"):
            Levels().with_limits(limits)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_fourth_channel_of_a_png_can_be_chosen(tmp_path, dtype):
    rgba = np.dstack([RGB, 255 - RGB[..., 0]])
    cv2.imwrite(tmp_path / "a.png", rgba[..., [2, 1, 0, 3]] * dtype(np.iinfo(dtype).max // 255))
    np.testing.assert_array_equal(load(tmp_path / "a.png", Levels((4, 3, 2))), rgba[..., :0:-1])
    Image.fromarray(RGB).save(tmp_path / "b.png")
    with pytest.raises(InputError, match=r"b\.png: has 3 bands, so 4,3,2 cannot be used"):
        load(tmp_path / "b.png", Levels((4, 3, 2)))


@pytest.mark.parametrize("how", ["nodata", "mask", "mask file", "alpha"])
def test_pixels_without_data_are_black_and_leave_the_contrast_alone(tmp_path, how):
    path, pixels = tmp_path / "a.tif", np.hstack([RAMP, np.full_like(RAMP, 65535)])
    has_data = pixels < 65535
    if how == "alpha":
        write_raster(path, np.dstack([pixels, has_data * np.uint16(65535)]), alpha="YES")
    else:
        write_raster(path, pixels, nodata=65535 if how == "nodata" else None)
    if how.startswith("mask"):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=how == "mask"), rasterio.open(path, "r+") as tiff:
            tiff.write_mask(has_data)
    expected = np.hstack([(RAMP - 1000) / 2000 * 255, RAMP * 0])
    np.testing.assert_allclose(load(path)[..., 0], expected, atol=1)


def test_odd_tiffs_look_as_they_do_in_a_viewer(tmp_path):
    grey = RGB[..., 0]
    for pixels, profile, expected in (
        (grey, {"photometric": "miniswhite"}, 255 - grey),
        (grey * np.uint16(257), {"photometric": "miniswhite"}, 255 - grey),
        (grey // 16, {"nbits": 4}, grey // 16 * 17),
        (grey // 5 * np.complex64(3 - 4j), {"dtype": "complex_int16"}, grey // 5 * 5),
    ):
        path = write_raster(tmp_path / "a.tif", pixels, **profile)
        np.testing.assert_array_equal(load(path)[..., 0], expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "big"), [("a.tif", False), ("a.tif", True), ("a.png", False)])
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, name, big, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    image.save(tmp_path / name, exif=image.getexif(), big_tiff=big)
    expected = ImageOps.exif_transpose(image)
    assert upright_size(tmp_path / name) == expected.size
    with open_image(tmp_path / name) as raster:
        np.testing.assert_array_equal(raster.read(3, 5, 20, 11), expected.crop((3, 5, 20, 11)))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp", "ppm", "tif"])
def test_damage_anywhere_never_raises_another_error(tmp_path, suffix):
    path, refusals = tmp_path / f"a.{suffix}", 0
    Image.fromarray(RGB).save(path, compression="tiff_deflate" if suffix == "tif" else 0)
    whole = path.read_bytes()
    for at in (*range(0, 48, 4), len(whole) // 2, len(whole) - 100):
        path.write_bytes(whole[:at] + b"\xff" * 6 + whole[at + 6 :])
        try:
            check_complete(path)
            load(path)
        except InputError as error:
            assert str(error).startswith(f"{path}: ")
            refusals += 1
    assert refusals


def test_an_image_cannot_make_gdal_open_another_file(tmp_path):
    other = write_raster(tmp_path / "other.tif", np.zeros_like(RAMP))
    source = f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>"
    size = 'rasterXSize="40" rasterYSize="30"'
    vrt = f"<VRTDataset {size}><VRTRasterBand>{source}</VRTRasterBand></VRTDataset>"
    (tmp_path / "a.tif").write_text(vrt)
    write_raster(tmp_path / "b.tif", RAMP).with_suffix(".tif.msk").write_text(vrt)
    with rasterio.open(write_raster(tmp_path / "c.tif", RAMP), "r+") as tiff:
        tiff.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(other))
    for name in "abc":
        with pytest.raises(InputError, match="cannot read this image"):
            load(tmp_path / f"{name}.tif")


@pytest.mark.parametrize("endianness", ["LITTLE", "BIG"])
@pytest.mark.parametrize("bigtiff", ["NO", "YES"])
@pytest.mark.parametrize("layout", [{"blockysize": 4}, {"tiled": True, "compress": "lzw"}])
def test_a_plain_tiff_is_checked_without_gdal(tmp_path, monkeypatch, endianness, bigtiff, layout):
    path = write_raster(tmp_path / "a.tif", RGB, endianness=endianness, bigtiff=bigtiff, **layout)
    with monkeypatch.context() as patch:
        patch.delattr(rasterio, "open")
        check_complete(path, bands=())
        assert read_header(path) == ((40, 30), 1)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="cannot read this image"):
        check_complete(path)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_inspect_finds_an_image_that_is_damaged_in_its_middle(tmp_path, cli, name):
    path = tmp_path / name
    Image.fromarray(RGB).save(path, compression="tiff_deflate")
    (tmp_path / "a.txt").write_text("1 1 9 1 9 9 1 9 x")
    assert cli("inspect", tmp_path)[0] == 0
    whole = path.read_bytes()
    path.write_bytes(whole[:1000] + b"\xff\xc0" * 25 + whole[1050:])
    status, printed, said = cli("inspect", tmp_path)
    assert status == 2 and f"{name}: cannot read this image" in printed + said


def test_inspect_decodes_a_bounded_part_of_large_data_and_says_so(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("rotdet.labels.summary._PIXELS_DECODED", 2 * 40 * 30)
    for stem in "abcdef":
        Image.fromarray(RGB).save(tmp_path / f"{stem}.png")
        (tmp_path / f"{stem}.txt").write_text("1 1 9 1 9 9 1 9 x")
    assert "the start and end of 6 images, and all of 2." in cli("inspect", tmp_path)[1]
