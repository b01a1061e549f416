import csv
import io
import json
import sqlite3

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image
from rasterio.transform import Affine

from rotdet import InputError
from rotdet.data.objects import Objects
from rotdet.labels.formats import maps, table
from rotdet.labels.formats.base import LabelFile, OutputImage
from tests.images.scenes import UTM, box, in_utm, reprojected, utm_at, write_layer, write_raster

SHIP, BOAT = box(20, 15, 24, 6, 0.5), box(45, 30, 16, 5, 2)
RINGS = [in_utm(SHIP), in_utm(BOAT)]
CLASSES = ("=ship", "båt, small")


def ignored(labels):
    return [row in labels.fields.get("ignore", ()) for row in range(len(labels.names))]


def read(folder):
    """Each raster's labels, by its path in the folder, and the notes."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = [file for file in map(LabelFile, paths) if maps.is_labels(file)]
    found = maps.read(files, [path for path in paths if path.suffix == ".tif"])
    for file in files:
        file.raise_problems()
    notes = " ".join(problem.message for file in files for problem in file.problems)
    return {own.image.relative_to(folder).as_posix(): own for own in found}, notes


def names(folder):
    return {image: own.names for image, own in read(folder)[0].items()}


def assert_same_outlines(outlines, expected):
    assert len(outlines) == len(expected)
    for outline, corners in zip(outlines, expected, strict=True):
        hull = shapely.multipoints(np.reshape(outline, (-1, 2))).convex_hull
        assert hull.hausdorff_distance(shapely.Polygon(corners)) < 0.01


@pytest.fixture
def folder(tmp_path):
    write_raster(tmp_path / "quay.tif")
    return tmp_path


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3035", "EPSG:3857"])
def test_labels_in_another_crs_come_out_in_pixels(folder, suffix, crs):
    shapes = [shapely.MultiPolygon([shapely.Polygon(reprojected(r, UTM, crs))]) for r in RINGS]
    columns = {"id": [1, 2], "Label": ["ship", "båt"], "difficult": [0, 1]}
    write_layer(folder / f"drawn.{suffix}", shapes, crs, **columns)
    before = sorted(folder.iterdir())
    labels = read(folder)[0]["quay.tif"]
    assert (labels.names, ignored(labels)) == (["ship", "båt"], [False, True])
    assert_same_outlines(labels.outlines, [SHIP, BOAT])
    assert sorted(folder.iterdir()) == before


def test_one_file_labels_every_raster_under_it_and_the_rest_is_reported(folder):
    write_raster(folder / "east.tif", transform=utm_at(east=340_128))
    write_raster(folder / "empty.tif", transform=utm_at(east=345_000))
    astride, far = box(60, 20, 20, 4, 0), box(900, 20, 20, 4, 0)
    rings = [in_utm(corners) for corners in (SHIP, astride, far)]
    write_layer(folder / "all.gpkg", rings, kind=["a", "b", "c"])
    found, notes = read(folder)
    assert {image: (own.names, ignored(own)) for image, own in found.items()} == {
        "quay.tif": (["a", "b"], [False, False]),
        "east.tif": (["b"], [True]),
    }
    assert_same_outlines(found["east.tif"].outlines, [astride - (64, 0)])
    assert "no raster of theirs: 1 of 3, such as feature 3" in notes


def test_images_of_one_place_are_told_apart_by_name_folder_or_attribute(tmp_path):
    for name in ("named/may", "named/june", "kept/1/a", "kept/2/a", "said/may", "said/june"):
        write_raster(tmp_path / f"{name}.tif")
    write_layer(tmp_path / "named/may_labels.shp", RINGS, kind=["a", "b"])
    write_layer(tmp_path / "named/June.geojson", [])
    assert names(tmp_path / "named") == {"may.tif": ["a", "b"], "june.tif": []}
    for number in "12":
        write_layer(tmp_path / f"kept/{number}/ships.gpkg", RINGS[:1], kind=[number])
    assert names(tmp_path / "kept") == {"1/a.tif": ["1"], "2/a.tif": ["2"]}
    write_layer(tmp_path / "said/ships.geojson", RINGS, kind=["a", "b"], image=["june", "may.tif"])
    assert names(tmp_path / "said") == {"june.tif": ["a"], "may.tif": ["b"]}
    write_layer(tmp_path / "said/july.geojson", RINGS[:1], kind=["c"], image=["july"])
    assert names(tmp_path / "said") == {"june.tif": ["a"], "may.tif": ["b"]}
    (tmp_path / "said/july.geojson").unlink()
    write_layer(tmp_path / "said/ships.geojson", RINGS, kind=["a", "b"])
    with pytest.raises(InputError, match=r"fits both .*june.tif and .*may.tif.* Name the file"):
        read(tmp_path / "said")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"CLASS_NAME": ["a", "b"], "class_id": [7, 8], "name": ["Ada", "Bo"]}, ["a", "b"]),
        ({"type_id": [17.0, 18.0]}, ["17", "18"]),
        ({"id": [1, 2], "area": [1.5, 2.5]}, ["ships", "ships"]),
        ({"label": ["a", "b"], "category": ["x", "y"]}, "'label' or 'category'. Rename"),
        ({"Fahrzeug": ["a", "b"]}, "'fahrzeug'. Rename the right one to `class`"),
        ({"kind": ["a", ""]}, "feature 2 has no class"),
        ({"kind": ["a", "b"], "ignore": ["no", "maybe"]}, "feature 2: `ignore` is neither"),
    ],
)
def test_the_class_is_found_or_asked_for(folder, columns, expected):
    write_layer(folder / "ships.geojson", RINGS, **columns)
    if isinstance(expected, list):
        assert names(folder) == {"quay.tif": expected}
    else:
        with pytest.raises(InputError, match=expected):
            read(folder)


def test_layers_without_classes_are_classes_unless_others_have_them(folder):
    write_layer(folder / "work.gpkg", RINGS[:1], layer="ship")
    write_layer(folder / "work.gpkg", RINGS[1:], layer="boat")
    write_layer(folder / "work.gpkg", [shapely.Point(RINGS[0][0])], layer="buoys")
    assert names(folder) == {"quay.tif": ["ship", "boat"]}
    assert "skipped the layer 'buoys'" in read(folder)[1]
    write_layer(folder / "more.geojson", RINGS, kind=["a", "b"])
    with pytest.raises(InputError, match="the layer 'ship' has no classes"):
        read(folder)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([shapely.MultiPolygon(shapely.polygons(RINGS))], "feature 1 has parts that lie apart"),
        ([RINGS[0], shapely.LineString(RINGS[1])], "feature 2 is not a polygon"),
        ([RINGS[0][:, ::-1]], "no label lies on a raster"),
    ],
)
def test_shapes_that_cannot_be_placed_are_refused(folder, shapes, message):
    write_layer(folder / "quay.geojson", shapes)
    with pytest.raises(InputError, match=f"quay.geojson: {message}"):
        read(folder)


def test_a_shapefile_needs_its_parts_but_can_borrow_the_rasters_crs(folder):
    write_layer(folder / "quay.shp", RINGS)
    (folder / "quay.prj").unlink()
    found, notes = read(folder)
    assert found["quay.tif"].names == ["object"] * 2 and "the rasters' own, EPSG:32633" in notes
    assert_same_outlines(found["quay.tif"].outlines, [SHIP, BOAT])
    write_layer(folder / "quay.gpkg", RINGS)
    with pytest.raises(InputError, match="may be a copy of"):
        read(folder)
    (folder / "quay.dbf").unlink()
    with pytest.raises(InputError, match=r"needs its \.shx and \.dbf"):
        read(folder)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_a_file_that_points_to_another_is_not_followed(tmp_path, suffix):
    other = write_layer(tmp_path / "other.geojson", RINGS)
    path = write_raster(tmp_path / "data/quay.tif").with_suffix(f".{suffix}")
    write_layer(path, RINGS)
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>'
    path.write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
    with pytest.raises(InputError, match=r"cannot be read as|not valid JSON"):
        read(path.parent)


def test_a_linked_crs_and_a_query_are_refused(folder):
    link = {"type": "link", "properties": {"href": "crs.wkt"}}
    (folder / "a.geojson").write_text(json.dumps({"type": "", "crs": link, "features": []}))
    with pytest.raises(InputError, match="its CRS is not one that is known"):
        read(folder)
    (folder / "a.geojson").unlink()
    database = sqlite3.connect(write_layer(folder / "a.gpkg", RINGS))
    database.executescript("ALTER TABLE a RENAME TO b; CREATE VIEW a AS SELECT * FROM b")
    database.close()
    with pytest.raises(InputError, match="'a' is a query"):
        read(folder)


def sample_on(image, corners=(SHIP, BOAT)):
    objects = Objects(
        np.array(corners), np.arange(2), np.array([False, True]), scores=np.array([0.75, np.nan])
    )
    return OutputImage(image.stem, objects, image, image)


def save(files, folder):
    for name, content in files:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("write", [maps.geojson, maps.geopackage])
@pytest.mark.parametrize("crs", [None, "scene", "+proj=laea +lat_0=60 +lon_0=12"])
def test_what_is_written_opens_in_gdal_and_reads_back(folder, write, crs):
    samples = [sample_on(write_raster(folder / "later.tif")), sample_on(folder / "quay.tif")]
    about, _, shapes, values = pyogrio.raw.read(save(write(samples, CLASSES, crs), folder))
    assert crs != "scene" or about["crs"] == UTM
    ring = shapely.from_wkb(shapes[0]).exterior
    assert ring.is_ccw
    assert_same_outlines([reprojected(np.array(ring.coords), about["crs"], UTM)], RINGS[:1])
    columns = dict(zip(about["fields"], values, strict=True))
    assert columns["length_m"][0] == pytest.approx(48, rel=0.001)
    found, _ = read(folder)
    for name in ("later.tif", "quay.tif"):
        assert (tuple(found[name].names), ignored(found[name])) == (CLASSES, [False, True])
        assert found[name].fields["scores"] == {0: 0.75}
        assert_same_outlines(found[name].outlines, [SHIP, BOAT])


@pytest.mark.parametrize("write", [maps.geojson, maps.geopackage])
def test_a_ship_across_longitude_180_is_cut_in_two_and_reads_back_whole(tmp_path, write):
    transform = Affine(1e-4, 0, 179.998, 0, -1e-4, -17)
    image = write_raster(tmp_path / "a.tif", crs="EPSG:4326", transform=transform)
    path = save(write([sample_on(image)], CLASSES), tmp_path)
    cut, beyond = shapely.from_wkb(pyogrio.raw.read(path)[2])
    west, east = sorted(part.bounds[::2] for part in cut.geoms)
    assert (west[0], east[1]) == (-180, 180) and all(part.exterior.is_ccw for part in cut.geoms)
    assert cut.area == pytest.approx(24 * 6 * 1e-8, rel=1e-4)
    assert beyond.centroid.x == pytest.approx(179.998 + 45e-4 - 360, abs=1e-7)
    assert_same_outlines(read(tmp_path)[0]["a.tif"].outlines, [SHIP, BOAT])


def test_a_table_has_pixels_for_all_and_metres_for_maps(folder):
    Image.new("L", (64, 48)).save(folder / "v1.2.png")
    samples = [sample_on(folder / "quay.tif"), sample_on(folder / "v1.2.png")]
    ((_, text),) = table.write(samples, CLASSES)
    placed, _, plain, _ = csv.DictReader(io.StringIO(text))
    assert (plain["class"], plain["length_px"], plain["length_m"]) == ("'=ship", "24.0", "")
    assert float(placed["width_m"]) == pytest.approx(12, rel=0.001)
    saved = io.StringIO()
    csv.writer(saved, delimiter=";").writerows([["My ships"], [], *csv.reader(io.StringIO(text))])
    for content in (text, "\ufeff" + saved.getvalue()):
        file = LabelFile(folder / "a.csv", content.encode())
        found = list(table.FORMAT.read(file))
        assert table.FORMAT.recognises([file]) and not file.problems
        assert [(own.image.stem, tuple(own.names), ignored(own)) for own in found] == [
            (name, CLASSES, [False, True]) for name in ("quay", "v1.2")
        ]
        assert found[1].fields["scores"] == {0: 0.75}
        assert_same_outlines(found[1].outlines, [SHIP, BOAT])
    for write in (maps.geojson, maps.geopackage, table.write):
        with pytest.raises(InputError, match=r"v1\.2\.png: is not a georeferenced"):
            list(write(samples, CLASSES, "scene"))
