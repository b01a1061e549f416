"""Every format, written by hand for one known box: 40 by 20, centred on (50, 30), turned 0.5."""

import json
import math

import numpy as np
import pytest
import shapely

from rotdet import InputError, read_dataset
from tests.support import polygon, polygon_iou, write_tree

BOX = polygon([50, 30, 40, 20, 0.5])
XY = np.array(BOX.exterior.coords[:4]).ravel().round(4).tolist()
ROW = " ".join(map(str, XY))
FRACTIONS = " ".join(map(str, np.divide(XY, [100, 80] * 4)))
SIZE = (100, 80)


def tags(names, values):
    return "".join(f"<{n}>{v}</{n}>\n" for n, v in zip(names.split(), values, strict=True))


def voc(tag, body, difficult=1):
    item = tags(f"name difficult {tag}", ["ship", difficult, body])
    return f"<annotation>\n<object>\n{item}</object>\n</annotation>"


SSDD = voc("rotated_bndbox", tags("x1 y1 x2 y2 x3 y3 x4 y4", XY))
DIOR_TAGS = " ".join(
    f"{a}_{c}" for c in ("left_top", "right_top", "right_bottom", "left_bottom") for a in "xy"
)
DIOR = voc("robndbox", tags(DIOR_TAGS, XY))
UPRIGHT = voc("bndbox", tags("xmin ymin xmax ymax", [1, 2, 30, 40]))
HRSC_BOX = tags("mbox_cx mbox_cy mbox_w mbox_h mbox_ang difficult", [50, 30, 40, 20, 0.5, 1])
HRSC = (
    f"<HRSC_Image><HRSC_Objects><HRSC_Object>{HRSC_BOX}</HRSC_Object></HRSC_Objects></HRSC_Image>"
)
UCAS = "\t".join(f"{value:e}" for value in [*XY, 28.6, 27.6, 11.6, 44.7, 36.7]) + "\t\r\n"
CVAT = f"""<annotations><image name="a.png" width="100" height="80">
<box label="ship" xtl="30" ytl="20" xbr="70" ybr="40" rotation="{math.degrees(0.5)}">
<attribute name="difficult">true</attribute></box></image></annotations>"""


def coco(segmentation=(XY,), **extra):
    item = {"image_id": 7, "category_id": 3, "segmentation": segmentation, "iscrowd": 1, **extra}
    images, categories = [{"id": 7, "file_name": "a.png"}], [{"id": 3, "name": "ship"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [item]})


FLAT = {
    "dota": ({"a.txt": f"imagesource:x\ngsd:null\n{ROW} ship 1\n"}, "ship", True),
    "icdar": ({"gt_a.txt": f"\ufeff{ROW.replace(' ', ',')},###\r\n"}, "text", True),
    "msra-td500": ({"a.gt": "0 1 30 20 40 20 0.5\n"}, "text", True),
    "yolo": ({"a.txt": f"1 {FRACTIONS}", "data.yaml": "names: [car, no]"}, "no", False),
    "ssdd": ({"a.xml": SSDD}, "ship", True),
    "dior-r": ({"a.xml": DIOR}, "ship", True),
    "rolabelimg": (
        {"a.xml": voc("robndbox", tags("cx cy w h angle", [50, 30, 40, 20, 0.5 + math.pi]))},
        "ship",
        True,
    ),
    "hrsc2016": ({"a.xml": HRSC}, "ship", True),
    "cvat": ({"annotations.xml": CVAT}, "ship", True),
    "coco": ({"labels.json": coco()}, "ship", True),
}


def only_sample(dataset):
    ((sample,),) = dataset.splits.values()
    return sample


def assert_is_the_box(sample):
    (corners,) = sample.corners
    assert polygon_iou(shapely.Polygon(corners), BOX) > 0.9999


def names(dataset):
    return {split: [sample.name for sample in samples] for split, samples in dataset.splits.items()}


@pytest.mark.parametrize("name", FLAT)
def test_each_format_is_recognised_in_a_flat_folder(tmp_path, name):
    files, label, ignored = FLAT[name]
    dataset = read_dataset(write_tree(tmp_path / "my data é", {"a.png": SIZE, **files}))
    sample = only_sample(dataset)
    assert (dataset.format, list(dataset.splits), dataset.problems) == (name, ["all"], [])
    assert (dataset.classes[sample.labels[0]], sample.ignore[0]) == (label, ignored)
    assert (sample.image.name, sample.size) == ("a.png", SIZE)
    assert_is_the_box(sample)


def test_ucas_aod_takes_classes_from_folders_whose_names_repeat(tmp_path):
    files = {f"{kind}/P0001.png": SIZE for kind in ("CAR", "PLANE", "NEG")}
    files |= {"CAR/P0001.txt": UCAS, "PLANE/P0001.txt": UCAS}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert (dataset.format, dataset.classes) == ("ucas-aod", ("car", "plane"))
    found = {s.name: (s.image.parent.name, s.labels.tolist()) for s in dataset.split("all")}
    assert found == {
        "CAR_P0001": ("CAR", [0]),
        "PLANE_P0001": ("PLANE", [1]),
        "NEG_P0001": ("NEG", []),
    }
    assert_is_the_box(dataset.split("all")[0])


def test_yolo_in_pixels_is_not_scaled_and_not_taken_for_dota(tmp_path):
    dataset = read_dataset(write_tree(tmp_path / "y", {"a.png": SIZE, "a.txt": f"3 {ROW}"}))
    assert (dataset.format, dataset.classes) == ("yolo", ("3",))
    assert "pixels" in dataset.problems[0].message
    assert_is_the_box(only_sample(dataset))
    dataset = read_dataset(write_tree(tmp_path / "d", {"a.png": SIZE, "a.txt": f"{ROW} 3"}))
    assert (dataset.format, dataset.classes) == ("dota", ("3",))


def test_a_many_point_outline_becomes_its_smallest_box(tmp_path):
    outline = np.array(shapely.segmentize(BOX, 0.5).exterior.coords).ravel().tolist()
    assert_is_the_box(only_sample(read_dataset(write_tree(tmp_path, {"x.json": coco([outline])}))))


CLEAN = f"{ROW} small car 1\n{ROW} ship 0\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n ,,,\n"),
        *(CLEAN.replace(" ", separator) for separator in ("\t", "   ", ",", ", ", ";")),
        "Harbour survey 2026\nx1,y1,x2,y2,x3,y3,x4,y4,class,difficult\n" + CLEAN,
        CLEAN.replace("car 1", "car 2").replace("ship 0", "ship"),
        CLEAN.replace("small car", '"small car"').replace("ship 0", "ship FALSE"),
    ],
)
def test_text_as_people_save_it_reads_like_a_clean_file(tmp_path, text):
    dataset = read_dataset(write_tree(tmp_path, {"a.txt": text}))
    sample = only_sample(dataset)
    assert [dataset.classes[label] for label in sample.labels] == ["small car", "ship"]
    assert sample.ignore.tolist() == [True, False]
    assert sorted(sample.corners[1].ravel()) == sorted(XY)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": CLEAN + "1 2 3 4 5 six 7 8 ship 0"}, r"a.txt:3: .*'six' is not a number"),
        ({"a.txt": CLEAN + ROW}, r"a.txt:3: .*class is missing"),
        ({"a.txt": CLEAN + "1 2 3 4 5 6 7 nan ship"}, r"a.txt:3: .*not a finite number"),
        ({"a.txt": CLEAN + f"{ROW} ship 0.93"}, r"a.txt:3: .*ends in 'ship 0.93'"),
        ({"a.txt": CLEAN.replace(".", ",")}, r"a.txt:1: has commas inside numbers"),
        ({"a.txt": CLEAN.encode("utf-16")}, r"a.txt:1: is not UTF-8"),
        ({"a.txt": "x1 x2 x3 x4 y1 y2 y3 y4 class\n" + CLEAN}, r"a.txt:1: the columns are x1 x2"),
        ({"a.txt": "7,10,20,50,20,50,40,10,40,ship,0"}, r"a.txt:1: .*row number"),
        ({"gt_a.txt": "#REF!,20,50,20,50,40,10,40,word"}, r"a.txt:1: .*'#REF!' is not a number"),
        ({"a.txt": "to be labelled"}, r"a.txt:1: holds text but no labels"),
        (
            {"a.txt": f"5 {FRACTIONS}", "d.yaml": "names: [ship]"},
            r"a.txt:1: the class '5' is not one of ship",
        ),
        ({"a.gt": "0 0 30 20 40 20 28.6"}, r"a.gt:1: .*radians"),
        ({"a.xml": SSDD.replace("<y3>", "<y3>px")}, r"a.xml:5: y3 in <rotated_bndbox> is 'px"),
        ({"a.xml": SSDD[:-20]}, r"a.xml:\d+: is not valid XML"),
        ({"a.json": coco(category_id=9)}, r"a.json: annotation 1: `category_id` is 9"),
        ({"a.xml": SSDD, "a.txt": CLEAN}, r"holds dota and ssdd labels"),
        ({"a.txt": CLEAN, "a.png": b"not a picture"}, r"a.png: cannot read this image"),
        ({"a.txt": CLEAN, "a.jpg": SIZE}, r"a.txt: fits both"),
        ({}, r"no labels found"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_tree(tmp_path, {"a.png": SIZE, **files}))


def test_the_wrong_format_names_the_likely_one(tmp_path):
    with pytest.raises(InputError, match=r"a.txt:1: .*--data-format yolo"):
        read_dataset(write_tree(tmp_path, {"a.txt": f"0 {FRACTIONS}"}), "dota")


def test_oddities_are_reported_and_the_rest_is_kept(tmp_path):
    files = {
        "a.txt": f"{ROW} Ship\n{ROW} ship\n0 0 5 5 10 10 20 20 ship\n-9 -9 9 -9 -9 9 9 9 ship",
        "empty.txt": "",
        "notes.txt": "check these later",
        **dict.fromkeys(("a.png", "empty.PNG", "unlabelled.png"), SIZE),
    }
    dataset = read_dataset(write_tree(tmp_path, files))
    assert dataset.classes == ("ship",)
    assert [len(sample.labels) for sample in dataset.split("all")] == [3, 0]
    assert shapely.Polygon(dataset.split("all")[0].corners[2]).area == 18 * 18
    reported = {(problem.file.name, problem.line) for problem in dataset.problems}
    assert reported == {("a.txt", 1), ("a.txt", 3), ("notes.txt", None), ("unlabelled.png", None)}


@pytest.mark.parametrize(
    ("folder", "name", "counts"),
    [
        ("ssdd", "ssdd", {"train": (928, 2041), "test": (232, 546)}),
        ("msra-td500", "msra-td500", {"train": (300, 1068), "test": (200, 651)}),
        ("dota/labels", "dota", {"train": (1411, 98990), "val": (458, 28853)}),
        ("dota/scenes", "dota", {"all": (5, 684)}),
        ("formats/hrsc2016", "hrsc2016", {"all": (2, 2)}),
        ("formats/dior-r", "dior-r", {"all": (1, 1)}),
        ("formats/rolabelimg", "rolabelimg", {"all": (6, 26)}),
        ("formats/yolo-obb", "yolo", {"train": (6, 41), "val": (2, 12), "test": (2, 12)}),
        ("formats/coco-polygons", "coco", {"test": (232, 533)}),
    ],
)
def test_real_data_has_its_published_counts(shared, cli, folder, name, counts):
    status, output, _ = cli("inspect", shared / "data" / folder, "--json")
    summary = json.loads(output)
    assert (status, summary["format"]) == (0, name)
    assert {key: (s["images"], s["objects"]) for key, s in summary["splits"].items()} == counts
