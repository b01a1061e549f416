import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from rotdet import InputError
from rotdet.images.gdal import with_sidecars
from rotdet.images.georeference import Georeference, on_map, pixel_size
from tests.images.scenes import box, ground_offsets, reprojected, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PLACES = {
    "UTM at 60 N, where grid north is 2.5 degrees off": ("EPSG:32633", 2, 0, 340e3, 0, -2, 6655e3),
    "degrees at 60 N": ("EPSG:4326", 2e-5, 0, 10, 0, -2e-5, 60),
    "degrees from 0 to 360": ("EPSG:4326", 2e-5, 0, 200, 0, -2e-5, -30),
    "Web Mercator at 60 N": ("EPSG:3857", 2, 0, 1e6, 0, -2, 8.4e6),
    "feet": ("EPSG:2263", 2, 0, 1e6, 0, -2, 2e5),
    "polar and turned": ("EPSG:3413", 1.6, 1.2, 5e5, 1.2, -1.6, -1e6),
    "north first": ("EPSG:3035", 2, 0, 4.5e6, 0, -2, 4e6),
}


@pytest.mark.parametrize("place", PLACES)
def test_lengths_and_bearings_are_those_on_the_ground(tmp_path, place):
    crs, *numbers = PLACES[place]
    path = write_raster(tmp_path / "a.tif", crs=crs, transform=Affine(*numbers))

    def degrees(pixels):
        return reprojected(
            np.insert(pixels, 2, 1, axis=1) @ np.reshape(numbers, (2, 3)).T, crs, "EPSG:4326"
        )

    quads = np.array([box(30, 20, 50, 8, angle) for angle in (0.1, 0.7, 1.5, 2.4)])
    found = on_map(quads, path)
    for index, quad in enumerate(quads):
        (east, north), _, across = ground_offsets(degrees(quad))
        assert found.lengths[index] == pytest.approx(np.hypot(east, north), rel=1e-3)
        assert found.widths[index] == pytest.approx(np.hypot(*across), rel=1e-3)
        bearing = np.degrees(np.arctan2(east, north)) % 180
        assert found.bearings[index] == pytest.approx(bearing, abs=0.05)
    longitude, latitude = degrees(quads[0]).mean(axis=0)
    assert found.centres[0] == pytest.approx([(longitude + 180) % 360 - 180, latitude], abs=1e-6)
    area = abs(np.linalg.det(ground_offsets(degrees(np.array([[32, 24], [33, 24], [32, 25]])))))
    assert pixel_size(path) == pytest.approx(area**0.5, rel=1e-3)
    np.testing.assert_allclose(Georeference.of(path).to_pixels(found.corners), quads, atol=0.01)


def test_places_come_in_the_crs_asked_for(tmp_path):
    path, quads = write_raster(tmp_path / "a.tif"), box(30, 20, 50, 8, 1)[None]
    own = on_map(quads, path, "scene")
    assert (own.crs, own.centres.round(6).tolist()) == ("EPSG:32633", [[340060, 6654960]])
    other = on_map(quads, path, "epsg:3857")
    np.testing.assert_allclose(other.centres, reprojected(own.centres, own.crs, "EPSG:3857"))
    assert other.lengths == own.lengths
    with pytest.raises(InputError, match="'EPSG:1' is not a known CRS"):
        on_map(quads, path, "EPSG:1")
    with pytest.raises(InputError, match="lies outside"):
        on_map(quads[:0], path, "+proj=ortho +lat_0=-60 +lon_0=-170")


@pytest.mark.parametrize("middle", ["+lon_0=180 +lat_0=-17", "+lon_0=20 +lat_0=75"])
def test_control_points_place_a_radar_scene(tmp_path, middle):
    def degrees(pixels):
        x, y = (pixels - [32, 24]).T * 4000.0
        bent = np.stack([x + 300 * np.sin(x / 4e4), 0.2 * x - y], axis=-1)
        return reprojected(bent, f"+proj=stere {middle} +datum=WGS84", "EPSG:4326")

    grid = np.mgrid[0:64:21j, 0:48:10j].reshape(2, -1).T
    controls = [
        GroundControlPoint(y, x, *at) for (x, y), at in zip(grid, degrees(grid), strict=True)
    ]
    path = write_raster(tmp_path / "a.tif", crs="EPSG:4326", transform=None, gcps=controls)
    points = np.random.default_rng(0).uniform(8, 40, (20, 2))
    place = Georeference.of(path)
    np.testing.assert_allclose(place.to_map(points), degrees(points), atol=1e-4)
    np.testing.assert_allclose(place.to_pixels(degrees(points)), points, atol=0.01)
    assert pixel_size(path) == pytest.approx(4000, rel=0.005)
    assert len(on_map(np.zeros((0, 4, 2)), path).lengths) == 0


def test_images_with_no_place_have_no_pixel_size(tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "a.png")
    for image in (
        tmp_path / "a.png",
        np.zeros((9, 9)),
        write_raster(tmp_path / "no transform.tif", transform=None),
        write_raster(tmp_path / "no crs.tif", crs=None),
        write_raster(tmp_path / "site.tif", crs='LOCAL_CS["site",UNIT["metre",1]]'),
        write_raster(tmp_path / "metres as degrees.tif", crs="EPSG:4326"),
    ):
        assert pixel_size(image) is None
        with pytest.raises(InputError, match="needs a CRS, and a transform or control points"):
            on_map(np.zeros((0, 4, 2)), image)


@pytest.mark.parametrize(("name", "world"), [("a.tif", "a.tfw"), ("a.jpg", "a.jgw")])
def test_a_world_file_places_an_image_and_its_orientation_is_undone(tmp_path, name, world):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("L", (64, 48)).save(tmp_path / name, exif=exif)
    (tmp_path / world).write_text("2\n0\n0\n-2\n340001\n6654999\n")
    wkt = rasterio.CRS.from_epsg(32633).to_wkt()
    (tmp_path / f"{name}.aux.xml").write_text(f"<PAMDataset><SRS>{wkt}</SRS></PAMDataset>")
    copy = f"copy of {name}"
    for new_name, file in list(with_sidecars(tmp_path / name, copy)):
        file.rename(tmp_path / new_name)
    place = Georeference.of(tmp_path / copy)
    # A quarter turn clockwise takes the first stored pixel to the top right.
    assert place.to_map(np.array([48, 0]), "EPSG:32633").tolist() == [340000, 6655000]
    assert place.to_pixels(np.array([340020, 6655000]), "EPSG:32633").tolist() == [48, 10]
