"""Where the readers put a front, whether it survives every writer, and which orders are refused."""

import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from rasterio.transform import Affine

import rotdet
from rotdet import Detections, InputError, read_dataset
from rotdet.labels.formats import WRITERS
from rotdet.labels.fronts import may_be_mirrored, require_fronts, with_true_fronts
from rotdet.labels.writing import Predicted, write_detections
from rotdet.outputs import Outputs
from tests.images.scenes import box, in_utm, write_layer, write_raster
from tests.support import first_edges, pointing, sample, write_tree

RNG = np.random.default_rng(0)
ANYWHERE = RNG.uniform(-180, 180, 200)
SHIPS, WORDS = {"depth": 40, "width": 10}, {"depth": 10, "width": 40}
SQUARES = {"depth": 20, "width": 20}


def hrsc(head):
    fields = zip(("cx", "cy", "w", "h", "ang"), (50, 40, 40, 10, 0.5), strict=True)
    place = "".join(f"<mbox_{name}>{value}</mbox_{name}>" for name, value in fields)
    head = "<header_x>{}</header_x><header_y>{}</header_y>".format(*head) if head else ""
    return {"a.xml": f"<HRSC_Image><HRSC_Object>{place}{head}</HRSC_Object></HRSC_Image>"}


def voc(tag, **fields):
    shape = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return {
        "a.xml": f"<annotation><object><name>a</name><{tag}>{shape}</{tag}></object></annotation>"
    }


def cvat(shape):
    return {"a.xml": f'<annotations><image name="a.png"><{shape} label="a"/></image></annotations>'}


@pytest.mark.parametrize(
    ("files", "degrees"),
    [
        ({"a.txt": "50 10 50 20 10 20 10 10 ship 0"}, 0),
        ({"a.txt": "50 20 50 10 10 10 10 20 ship 0"}, 0),  # Counter-clockwise.
        ({"a.txt": "10 20 10 10 50 20 50 10 ship 0"}, 180),  # In the order of a Z.
        ({"gt_a.txt": "10,10,50,10,50,20,10,20,word"}, -90),
        ({"gt_a.txt": "10,10,30,8,50,10,50,20,30,18,10,20,bent"}, None),
        ({"a.gt": "0 0 10 10 40 10 0.5"}, 28.65 - 90),
        ({"a.txt": "0 0.5 0.5 0.2 0.4"}, None),
        (hrsc((66, 49)), 28.65),
        (hrsc((33, 30)), 28.65 - 180),
        (hrsc((0, 0)), None),
        (hrsc(None), None),
        (voc("robndbox", cx=50, cy=40, w=40, h=10, angle=4), 229.18 - 90),
        (voc("bndbox", xmin=1, ymin=1, xmax=9, ymax=5), None),
        (cvat('box xtl="10" ytl="10" xbr="20" ybr="50" rotation="200"'), 110),
        (cvat('polygon points="1,1;9,1;9,9;5,12;1,9"'), None),
    ],
)
def test_each_reader_puts_the_front_first_or_says_that_there_is_none(tmp_path, files, degrees):
    (read,) = read_dataset(write_tree(tmp_path, files | {"a.png": (100, 80)})).samples
    assert read.objects.has_front.tolist() == [degrees is not None]
    if degrees is not None:
        assert first_edges(read.corners) == pytest.approx([degrees], abs=0.01)


def test_a_maps_heading_attribute_chooses_the_front(tmp_path):
    write_raster(tmp_path / "a.tif")
    rings = [in_utm(box(x, 20, 12, 4, 0)) for x in (10, 30, 50)]
    write_layer(tmp_path / "a.shp", rings, kind=["ship"] * 3, heading=[80.0, 275.0, 170.0])
    assert first_edges(read_dataset(tmp_path).samples[0].corners) % 360 == pytest.approx(
        [0, 180, 90], abs=1e-4
    )


@pytest.fixture
def harbour(tmp_path):
    """Ships that head every way, some over the border, on a raster with north at the top."""
    degrees = np.arange(-175, 180, 10.0)
    corners = pointing(degrees, 12, 4, np.indices((6, 6)).reshape(2, -1).T * 18 + 8)
    rows = "\n".join(f"{' '.join(map(str, quad.ravel()))} ship 0" for quad in corners)
    write_tree(tmp_path / "data", {"a.txt": rows})
    north_up = Affine(1, 0, 500_000, 0, -1, 0)  # Where UTM's grid north is true north.
    image = write_raster(tmp_path / "data/a.tif", np.zeros((101, 101), "u1"), transform=north_up)
    return image, Detections(corners, np.linspace(0.9, 0.6, 36), np.zeros(36, int), ("ship",), True)


def written(found, image, kind, out):
    images = [Predicted("a", found, image, (101, 101))]
    write_detections(images, found.classes, kind, Outputs(out, "predict", []))
    return out


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_of_results_keeps_the_fronts(harbour, tmp_path, kind):
    image, found = harbour
    backwards = np.arange(36) % 4 == 0
    found.corners[backwards] = np.roll(found.corners[backwards], 2, axis=1)
    out = written(found, image, kind, tmp_path / "out")
    report = rotdet.evaluate(image.parent, detections=out, protocol="icdar")
    assert report.heading == (0.75, 0.25, 36)
    assert "75.0% within 15 degrees and 25.0% reversed" in str(report)
    assert report.as_json()["by_class"]["ship"]["heading"]["reversed"] == 0.25


@pytest.mark.parametrize("kind", ["json", "csv", "dota", "geojson"])
def test_results_without_fronts_get_no_heading_score(harbour, tmp_path, kind):
    image, found = harbour
    plain = dataclasses.replace(found, corners=rotdet.geometry.to_corners(found.boxes))
    out = written(dataclasses.replace(plain, has_fronts=False), image, kind, tmp_path / "out")
    report = rotdet.evaluate(image.parent, detections=out)
    assert report.heading is None and "heading" not in str(report).lower()


def test_files_and_maps_state_headings_and_bearings_over_the_full_circle(harbour, tmp_path):
    (image, found), degrees = harbour, np.arange(-175, 180, 10.0)
    files = {k: written(found, image, k, tmp_path / k) for k in ("json", "csv", "geojson")}
    (listed,) = json.loads((files["json"] / "detections.json").read_text())["images"]
    rows = list(csv.DictReader((files["csv"] / "objects.csv").read_text("utf-8-sig").splitlines()))
    features = json.loads((files["geojson"] / "a.geojson").read_text())["features"]
    for headings in (
        np.degrees([one["heading"] for one in listed["detections"]]),
        np.degrees(found[:].to_table()["heading"]),
        [float(row["heading"]) for row in rows],
    ):
        assert headings == pytest.approx(degrees, abs=0.01)
    for bearings in (
        found.on_map(image).bearings,
        [float(row["bearing"]) for row in rows],
        [feature["properties"]["bearing"] for feature in features],
    ):
        assert bearings == pytest.approx((degrees + 90) % 360, abs=0.02)


def from_top_left(corners):
    return np.array([np.roll(quad, -quad.sum(axis=1).argmin(), axis=0) for quad in corners])


def from_anywhere(corners):
    return np.array([np.roll(quad, RNG.integers(4), axis=0) for quad in corners])


@pytest.mark.parametrize(
    ("corners", "mirrored"),
    [
        (pointing(ANYWHERE, **SHIPS), True),
        (pointing(RNG.normal(0, 5, 200) + RNG.choice([0, 180], 200), **SHIPS), True),
        (pointing(ANYWHERE, **WORDS), False),
        (pointing(ANYWHERE, **SQUARES), False),
        (pointing(np.full(200, -90), **WORDS), False),
        (pointing(RNG.normal(-90, 15, 200), **WORDS), False),
        (pointing(RNG.uniform(-150, -30, 200), **WORDS), False),
        (pointing(RNG.normal(-90, 8, 200), **SQUARES), False),
        # Text in lines and in columns.
        (np.r_[*(pointing(RNG.normal(-90, 5, 100), **kind) for kind in (WORDS, SHIPS))], False),
    ],
)
def test_true_fronts_are_accepted_and_only_ends_are_mirrored(corners, mirrored, capsys):
    require_fronts([sample(corners)], ["thing"], Path())
    assert (capsys.readouterr().err, may_be_mirrored([sample(corners)])) == ("", mirrored)


@pytest.mark.parametrize(
    ("corners", "reason"),
    [
        (from_top_left(pointing(ANYWHERE, **SHIPS)), "rule of the file"),
        (from_top_left(pointing(ANYWHERE, **SQUARES)), "rule of the file"),
        (pointing(ANYWHERE % 180, **SHIPS), "rule of the file"),
        (pointing(ANYWHERE % 180 + 90, **WORDS), "rule of the file"),
        (from_anywhere(pointing(ANYWHERE, **SHIPS)), "as often"),
        (from_anywhere(pointing(RNG.normal(-90, 5, 200), **WORDS)), "as often"),
    ],
)
def test_an_order_that_means_nothing_is_refused(corners, reason):
    with pytest.raises(InputError, match=f"'thing' .*{reason}"):
        require_fronts([sample(corners)], ["thing"], Path())


def test_a_class_without_fronts_may_join_others(capsys):
    corners = np.r_[pointing(ANYWHERE, **SHIPS), from_top_left(pointing(ANYWHERE[:90], **WORDS))]
    corners = np.r_[corners, pointing([-90] * 10, **SQUARES)]
    both = [sample(corners, [0] * 200 + [1] * 90 + [2] * 10)]
    require_fronts(both, ["ship", "court", "tank"], Path())
    assert capsys.readouterr().err.endswith("none is learned: court, tank.\n")
    assert with_true_fronts(both)[0].objects.has_front.tolist() == [True] * 200 + [False] * 100
    both[0].objects.has_front[:] = False
    with pytest.raises(InputError, match="no label has a front"):
        require_fronts(both, ["ship", "court", "tank"], Path())


def test_real_text_has_fronts_and_radar_ships_do_not(shared):
    text, ships = (read_dataset(shared / "data" / name) for name in ("msra-td500", "ssdd"))
    require_fronts(text.split("train"), text.classes, text.path)
    with pytest.raises(InputError, match="gives no front"):
        require_fronts(ships.split("train"), ships.classes, ships.path)
