"""What tools add to the usual formats is read rightly or refused by name, never passed over."""

import json
import math

import numpy as np
import pytest
import shapely

from rotdet import InputError, read_dataset
from rotdet.labels.formats import FORMATS
from rotdet.labels.formats.base import LabelFile
from tests.support import polygon, polygon_iou, write_tree

SIZE = (100, 80)
DEGREES = math.degrees(0.5)
TURNED, LEVEL = polygon([50, 30, 40, 20, 0.5]), shapely.box(30, 20, 70, 40)
POINTS = np.array(TURNED.exterior.coords[:4]).round(4).tolist()
XY = np.ravel(POINTS).tolist()
ROW, COMMAS = " ".join(map(str, XY)), ",".join(map(str, XY))
FRACTIONS = " ".join(map(str, np.divide(XY, [100, 80] * 4)))
SIX_POINTS = "30,20,50,20,70,20,70,40,50,40,30,40"


def tags(**fields):
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


EDGES = tags(xmin=30, ymin=20, xmax=70, ymax=40)
CORNERS = "".join(tags(**{f"x{i}": x, f"y{i}": y}) for i, (x, y) in enumerate(POINTS))


def voc(**fields):
    return {"a.xml": f"<annotation><object>{tags(name='ship', **fields)}</object></annotation>"}


def voc_attribute(name, value):
    return voc(bndbox=EDGES, attributes=tags(attribute=tags(name=name, value=value)))


def coco(**fields):
    item = {"image_id": 1, "category_id": 1, "bbox": [30, 20, 40, 20], **fields}
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 1, "name": "ship"}]
    return {
        "a.json": json.dumps({"images": images, "categories": categories, "annotations": [item]})
    }


def cvat(shape):
    image = f'<image name="a.png" width="100" height="80">{shape}</image>'
    return {"a.xml": f"<annotations>{image}</annotations>"}


def cvat_box(inside="", more=""):
    return cvat(f'<box label="ship" xtl="30" ytl="20" xbr="70" ybr="40" {more}>{inside}</box>')


def labelme(*shapes, **fields):
    shapes = [{"label": "ship", **shape} for shape in shapes or [fields]]
    return {"a.json": json.dumps({"imagePath": "..\\old name.png", "shapes": shapes})}


def studio(*values, **annotation):
    size = {"original_width": 100, "original_height": 80}
    results = [{"id": "r", **size, "value": value} for value in values]
    done = {
        "data": {"ocr": "s3://b/a.png?key=1"},
        "annotations": [{"result": results} | annotation],
    }
    guess = {"result": [{**size, "value": PERCENT | {"labels": ["guess"]}}]}
    waiting = {"data": {"ocr": "b.png"}, "annotations": [], "predictions": [guess]}
    return {"a.json": json.dumps([done, waiting])}


def icdar(*rows):
    return {"gt_a.txt": "\n".join(rows)}


PERCENT = {"x": 30, "y": 25, "width": 40, "height": 25}
RECTANGLE = {"shape_type": "rectangle", "points": [[70, 40], [30, 20]]}
# LEVEL's pixels, down the columns. The text is what pycocotools makes of the same runs.
RUNS, PACKED = (
    [30 * 80 + 20, *[20, 60] * 39, 20, 40 + 30 * 80],
    "d[2d0l100000000000000000000000000000000000000000000000000000000000000000000000000000\\Z2",
)

# The files, then the one object's outline and those of its fields that are not blank.
READ = {
    "voc upright": (voc(bndbox=EDGES, truncated=1, angle=0, pose="Left"), LEVEL, {"upright": True}),
    "voc from makesense": (voc(polygon=CORNERS, difficult="Unspecified"), TURNED, {}),
    "coco words": (coco(segmentation=[XY], attributes=["difficult"]), TURNED, {"ignore": True}),
    "voc result": (voc(polygon=CORNERS, confidence=0.5), TURNED, {"scores": 0.5}),
    "voc corners from 0": (voc(bndbox=CORNERS), TURNED, {}),
    "voc corners beside an angle": (voc(bndbox=EDGES, polygon=CORNERS, angle=29), TURNED, {}),
    "voc ignore": (voc(polygon=CORNERS, ignore="true"), TURNED, {"ignore": True}),
    "voc flag attribute": (
        voc_attribute("Difficult", "True"),
        LEVEL,
        {"ignore": True, "upright": True},
    ),
    "voc at angle 0": (voc_attribute("rotation", "0.0"), LEVEL, {}),
    "coco upright": (coco(segmentation=[], color=[1, 2, 3, 4]), LEVEL, {"upright": True}),
    "coco corners": (coco(bbox=[30, 20, 70, 40], bbox_mode=0), LEVEL, {"upright": True}),
    "coco from cvat": (
        coco(attributes={"rotation": DEGREES, "difficult": True}),
        TURNED,
        {"ignore": True},
    ),
    "coco repeated box": (
        coco(segmentation=[XY], rbox=[50, 30, 40, 20, 0.5], score=0.5),
        TURNED,
        {"scores": 0.5},
    ),
    "coco crowd": (
        coco(segmentation={"size": [80, 100], "counts": RUNS}, iscrowd=1),
        LEVEL,
        {"ignore": True},
    ),
    "coco packed mask": (coco(segmentation={"size": [80, 100], "counts": PACKED}), LEVEL, {}),
    "coco mask of whole columns": (
        coco(segmentation={"size": [80, 100], "counts": [800, 400, 6800]}),
        shapely.box(10, 0, 15, 80),
        {},
    ),
    "cvat at angle 0": (cvat_box(more='z_order="3" occluded="1"'), LEVEL, {}),
    "cvat ellipse": (
        cvat(f'<ellipse label="a" cx="50" cy="30" rx="20" ry="10" rotation="{DEGREES}"/>'),
        TURNED,
        {},
    ),
    "cvat mask": (
        cvat('<mask label="a" rle="0, 800" left="30" top="20" width="40" height="20"/>'),
        LEVEL,
        {},
    ),
    "labelme box": (
        labelme(shape_type="oriented_rectangle", points=POINTS, flags={"ignore": True}),
        TURNED,
        {"ignore": True},
    ),
    "labelme circle": (
        labelme(shape_type="circle", points=[[50, 30], [56, 38]]),
        shapely.box(40, 20, 60, 40),
        {"upright": True},
    ),
    "labelme parts": (
        labelme({"points": POINTS[:3], "group_id": 0}, {"points": POINTS[1:], "group_id": 0}),
        TURNED,
        {},
    ),
    "studio text": (
        studio(
            PERCENT,
            PERCENT | {"labels": ["a"]},
            PERCENT | {"text": ["PIER"]},
            PERCENT | {"choices": ["Illegible"]},
        ),
        LEVEL,
        {"texts": "PIER", "ignore": True},
    ),
    "studio polygon": (
        studio({"points": (np.array(POINTS) / [1, 0.8]).tolist(), "polygonlabels": ["a"]}),
        TURNED,
        {},
    ),
    "studio ellipse": (
        studio(
            {
                "x": 50,
                "y": 37.5,
                "radiusX": 20,
                "radiusY": 12.5,
                "rotation": DEGREES,
                "ellipselabels": ["a"],
            }
        ),
        TURNED,
        {},
    ),
    "yolo polygon and score": (
        {"a.txt": f"0 {FRACTIONS} 0.5 0.375 0.25"},
        TURNED,
        {"scores": 0.25},
    ),
    "icdar flag first": (icdar(f'{COMMAS},1,"PIER"'), TURNED, {"ignore": True, "texts": "PIER"}),
    "icdar under another name": (
        {"a.txt": f"{SIX_POINTS},###"},
        LEVEL,
        {"ignore": True, "texts": "###"},
    ),
    "icdar result": (
        {"res_a.txt": f'{COMMAS},"0.5",PIER'},
        TURNED,
        {"scores": 0.5, "texts": "PIER"},
    ),
    "icdar result polygon": ({"res_a.txt": f"{SIX_POINTS},0.5,"}, LEVEL, {"scores": 0.5}),
    "icdar script": (icdar(f"{COMMAS},Latin,A, B"), TURNED, {"texts": "A, B"}),
    "icdar number": (icdar(f"{COMMAS},2015"), TURNED, {"texts": "2015"}),
    "icdar amount": (icdar(f"{COMMAS},12,500,250"), TURNED, {"texts": "12,500,250"}),
    "icdar comma": (icdar(f"{COMMAS},,"), TURNED, {"texts": ","}),
    "icdar polygon and number": (icdar(f"{SIX_POINTS},42"), LEVEL, {"texts": "42"}),
    "icdar all quoted": (
        icdar('"' + f"{SIX_POINTS},PIER".replace(",", '","') + '"'),
        LEVEL,
        {"texts": "PIER"},
    ),
    "icdar five points": (icdar("30,20,50,20,70,20,70,40,30,40,PIER"), LEVEL, {"texts": "PIER"}),
    "dota pasted from a page": (
        {"a.txt": f"{ROW} ship 1".replace(" ", "\xa0")},
        TURNED,
        {"ignore": True},
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_dialect_of_certain_meaning_is_read(tmp_path, name):
    files, outline, fields = READ[name]
    (sample,) = read_dataset(write_tree(tmp_path, {"a.png": SIZE, **files})).samples
    (corners,) = sample.corners
    assert sample.image.name == "a.png"
    assert polygon_iou(shapely.Polygon(corners), outline) > 0.9999
    expected = {"ignore": False, "upright": False, "texts": "", "scores": math.nan} | fields
    np.testing.assert_equal({key: vars(sample.objects)[key][0] for key in expected}, expected)


ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
TRACK = '<track label="a">{}</track>'.format
FRAME = '<box frame="{}" xtl="1" ytl="1" xbr="9" ybr="9"/>'.format

REFUSED = [
    (voc(bndbox=EDGES + tags(angle=30)), "<bndbox> holds <angle>"),
    (voc(bndbox=EDGES, angle=30), "`angle` may place or turn"),
    (voc(bndbox=EDGES, rotation=30), "`rotation` may place or turn"),
    (voc(bndbox=EDGES, umriss=CORNERS), "`umriss` may place or turn"),
    (voc(robndbox=tags(cx=50, cy=30, w=40, h=20, cos=0.8, sin=0.6)), "<robndbox> holds <cos>"),
    (voc(robndbox=tags(cx=50, cy=30, w=40, h=20, angle=29)), "in radians"),
    (voc(bndbox=tags(xmin=0.1, ymin=0.1, xmax=0.5, ymax=0.5)), "fractions"),
    (voc(bndbox=EDGES, deleted=1), "`deleted` may mean"),
    (voc(bndbox=EDGES, difficult="maybe"), "`difficult` is neither"),
    (voc_attribute("Heading", 30), "`heading` may place or turn"),
    (coco(bbox=[50, 30, 40, 20, 0.5]), "`bbox` has 5 numbers"),
    (coco(bbox_mode=3), "`bbox_mode`"),
    (coco(angle=0.5), "`angle` may place or turn"),
    (coco(cos=0.8, sin=0.6), "`cos` may place or turn"),
    (coco(obb=XY), "`obb` may place or turn"),
    (coco(extra={"theta": 1}), "`extra` may place or turn"),
    (coco(segmentation=[[30, 20, 70, 20, 70, 40, 30, 40]], rotation=30), "`rotation` may place"),
    (coco(segmentation=[[50, 30, 40, 20, 0.5]]), "odd count"),
    (coco(segmentation={"size": [80, 100], "counts": [5, 5]}), "run lengths"),
    (coco(valid=False), "`valid` may mean"),
    (coco(bbox=[30, 20, None, 20]), "annotation 1: `bbox` is missing"),
    (coco(bbox=[30, 20, 10**400, 20]), "`bbox` is 1000"),
    (cvat_box('<attribute name="angle">30</attribute>'), "`angle` may place or turn"),
    (cvat('<cuboid label="a" xtl1="3"/>'), "<cuboid>"),
    (
        {"a.xml": f"<annotations>{TRACK(FRAME(0) + FRAME(2))}{TRACK(FRAME(1))}</annotations>"},
        "leaves out frames",
    ),
    (labelme(**RECTANGLE, direction=0.5), "`direction` may place or turn"),
    (labelme(shape_type="rotation", points=RECTANGLE["points"]), "'rotation', with 2 points"),
    (labelme(shape_type="mask", points=RECTANGLE["points"]), "'mask'"),
    (studio({"rle": [1, 2], "brushlabels": ["a"]}), "brush"),
    (studio(PERCENT | {"rectanglelabels": ["a", "b"]}), "labels a and b"),
    ({"a.txt": "0 0.5 0.4 0.4 0.2 0.5"}, "angle in an unknown unit"),
    ({"a.txt": "0 0.5 0.4 0.4 0.2 0.8 0.6"}, "cosine and sine"),
    ({"a.txt": "0 0.5 0.4 0.4 0.2 0.3 0.3 2 0.6 0.5 2"}, "keypoints"),
    ({"a.txt": f"0 {FRACTIONS} 0"}, "no score"),
    ({"a.txt": f"0 {FRACTIONS} 0.9 1"}, "track's id"),
    ({"a.txt": f"0 0.9 {FRACTIONS}"}, "a score before the corners"),
    ({"a.txt": f"1 0 {FRACTIONS}"}, "row number or an id"),
    ({"a.txt": "1,1,912,484,97,109,0,7,1\n2,1,914,485,97,109,1,1,0"}, "MOT tracks"),
    ({"a.txt": "1,-1,1359.1,413.27,120.26,362.77,2.3092,-1,-1,-1"}, "MOT tracks"),
    ({"a.txt": "0 50 30 40 20"}, "not fractions"),
    ({"a.txt": f"{ROW} 1 ship"}, "ends in '1 ship'"),
    ({"a.txt": f"{ROW} ship 0 1"}, "ends in 'ship 0 1'"),
    ({"Task1_ship.txt": f"a 0.9 {ROW}\na 0.001 {ROW}"}, "1 detections score under 0.05"),
    ({"a.txt": f"{ROW} 0.93"}, "ends in '0.93'"),
    (icdar("1\xa0093;115;1\xa0219;115;1\xa0219;150;1\xa0093;150;PIER"), "inside numbers"),
    (icdar("1 093\t115\t1 219\t115\t1 219\t150\t1 093\t150\tPIER"), "inside numbers"),
    (
        {"a.txt": "1\u202f093 115 1\u202f219 115 1\u202f219 150 1\u202f093 150 ship"},
        "inside numbers",
    ),
    (icdar(f"{COMMAS},PIER,0", f"{COMMAS},GATE,1"), "may be a flag"),
    (icdar(f"{COMMAS},1,PIER"), "may be a flag"),
    (icdar(f"{SIX_POINTS},1,PIER"), "may be more of them"),
    (icdar("30,20,70,40," + ",".join(["0,0,7,0,14,0,21,0,28,0,35,0,40,0"] * 2)), "offsets"),
    (
        {"a.json": coco(id=0)["a.json"].replace('"id": 0', '"id": ' + "9" * 5000)},
        "thousands of digits",
    ),
    (  # From Python 3.14 on, the JSON parser goes as deep as the stack allows.
        {"a.json": coco(id=0)["a.json"].replace('"id": 0', '"id": ' + "[" * 10**6)},
        "nested too deeply",
    ),
    (voc(bndbox=EDGES, deep="<a>" * 5000 + "</a>" * 5000), "nested too deeply"),
    (
        {"a.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e9;</annotation>'},
        "entities",
    ),
]


@pytest.mark.parametrize(("files", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_any_other_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(InputError) as raised:
        read_dataset(write_tree(tmp_path / "data", {"a.png": SIZE, **files}))
    assert cause in str(raised.value).partition(next(iter(files)))[2]


def damaged(value):
    """Copies of a JSON value, each with one part replaced by something of another kind."""
    yield from (None, "x", -1.5, [[1]], {"x": []})
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: part} for part in damaged(value[key]))
    elif isinstance(value, list) and value:
        yield from ([part, *value[1:]] for part in damaged(value[0]))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("coco", "coco from cvat"),
        ("coco", "coco crowd"),
        ("labelme", "labelme parts"),
        ("label-studio", "studio polygon"),
    ],
)
def test_json_of_the_wrong_shape_is_never_a_python_error(tmp_path, kind, name):
    refusals = 0
    for content in damaged(json.loads(READ[name][0]["a.json"])):
        file = LabelFile(tmp_path / "a.json", json.dumps(content).encode())
        with file.at(None):
            list(FORMATS[kind].read(file))
        refusals += any(problem.fatal for problem in file.problems)
    assert refusals > 20


def test_all_x_before_all_y_is_refused(tmp_path):
    rows = "10 50 50 10 70 70 90 90 ship 0\n100 130 120 90 10 40 50 20 ship 0\n"
    with pytest.raises(InputError, match=r"a\.txt:1: its corners seem to be `x1 x2 x3 x4"):
        read_dataset(write_tree(tmp_path, {"a.txt": rows}))
