"""How the files of a data set are found, paired and split."""

import json
import struct
import zipfile

import pytest
from PIL import Image

from rotdet import InputError, read_dataset
from rotdet.outputs import Outputs
from tests.labels.layouts import assert_all_accounted_for
from tests.support import write_tree

SIZE = (100, 80)
ROW = "20 10 60 30 50 50 10 30"
FRACTIONS = "0.2 0.125 0.6 0.375 0.5 0.625 0.1 0.375"
HRSC = """<HRSC_Image><HRSC_Objects><HRSC_Object><mbox_cx>50</mbox_cx><mbox_cy>30</mbox_cy>
<mbox_w>40</mbox_w><mbox_h>20</mbox_h><mbox_ang>0.5</mbox_ang></HRSC_Object></HRSC_Objects>
</HRSC_Image>"""
VOC = "<annotation><object><name>ship</name>{}</object></annotation>"
DIOR = VOC.format(
    "<robndbox><x_left_top>20</x_left_top><y_left_top>10</y_left_top><x_right_top>60</x_right_top>"
    "<y_right_top>30</y_right_top><x_right_bottom>50</x_right_bottom><y_right_bottom>50"
    "</y_right_bottom><x_left_bottom>10</x_left_bottom><y_left_bottom>30</y_left_bottom></robndbox>"
)
UPRIGHT = VOC.format("<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>")


def only_sample(dataset):
    (sample,) = dataset.samples
    return sample


def names(dataset):
    return {split: [sample.name for sample in samples] for split, samples in dataset.splits.items()}


def objects(dataset):
    return {s.name: [dataset.classes[label] for label in s.labels] for s in dataset.samples}


def dota(*stems, name="ship"):
    return {f"{s}.{end}": x for s in stems for end, x in (("png", SIZE), ("txt", f"{ROW} {name}"))}


def yolo(top, *stems, number=0):
    images = {f"{top}images/{stem}.png": SIZE for stem in stems}
    return images | {f"{top}labels/{stem}.txt": f"{number} {FRACTIONS}" for stem in stems}


def predict(folder, files):
    outputs = Outputs(folder, "predict")
    for name, content in files.items():
        outputs.write(name, content)


def test_dota_download_with_two_versions(tmp_path):
    files = {
        "train/images/P1.png": SIZE,
        "train/labelTxt-v1.0/labelTxt/P1.txt": f"{ROW} ship 0",
        "train/labelTxt-v1.0/Train_Task2_gt/trainset_reclabelTxt/P1.txt": f"{ROW} ship 0",
        "train/labelTxt-v1.5/DOTA-v1.5_train/P1.txt": f"{ROW} container-crane 0",
        "train/labelTxt-v1.5/DOTA-v1.5_train_hbb/P1.txt": f"{ROW} container-crane 0",
        "test/images/P2.png": SIZE,
    }
    write_tree(tmp_path, files)
    with pytest.raises(InputError, match=r"--data-format dota-v1\.0"):
        read_dataset(tmp_path)
    for version, count, label in (("1.0", 15, "ship"), ("1.5", 16, "container-crane")):
        dataset = read_dataset(tmp_path, f"dota-v{version}")
        assert (names(dataset), len(dataset.classes)) == ({"train": ["P1"]}, count)
        assert dataset.classes[only_sample(dataset).labels[0]] == label
    with pytest.raises(
        InputError, match=r"P1.txt:1: the class 'container-crane' is not one of plane"
    ):
        read_dataset(tmp_path / "train/labelTxt-v1.5", "dota-v1.0")


def test_hrsc2016_download_holds_each_label_twice(tmp_path):
    files = {
        "ImageSets/trainval.txt": "1\r\n",
        "ImageSets/test.txt": "2\n",
        "FullDataSet/sysdata.xml": "<a/>",
    }
    for name, split in (("1", "Train"), ("2", "Test")):
        for top in ("FullDataSet", split):
            files |= {f"{top}/AllImages/{name}.bmp": SIZE, f"{top}/Annotations/{name}.xml": HRSC}
        files[f"FullDataSet/LandMask/{name}.png"] = SIZE
    dataset = read_dataset(write_tree(tmp_path, files))
    assert names(dataset) == {"trainval": ["1"], "test": ["2"]}
    assert all(samples[0].image.suffix == ".bmp" for samples in dataset.splits.values())


def test_dior_download_also_holds_upright_boxes(tmp_path):
    files = {
        f"ImageSets/Main/{split}.txt": name
        for name, split in zip("123", ("train", "val", "test"), strict=True)
    }
    for name, split in zip("123", ("trainval", "trainval", "test"), strict=True):
        files[f"JPEGImages-{split}/{name}.jpg"] = SIZE
        files[f"Annotations/Oriented Bounding Boxes/{name}.xml"] = DIOR
        files[f"Annotations/Horizontal Bounding Boxes/{name}.xml"] = UPRIGHT
    dataset = read_dataset(write_tree(tmp_path, files))
    assert names(dataset) == {"train": ["1"], "val": ["2"], "test": ["3"]}
    assert [problem.file.name for problem in dataset.problems] == ["Horizontal Bounding Boxes"]
    assert len(dataset.split("trainval")) == 2


def test_icdar_labels_pair_within_their_split(tmp_path):
    line = ROW.replace(" ", ",")
    files = {
        "ch4_training_localization_transcription_gt/gt_img_1.txt": f"{line},1,000 円",
        "Challenge4_Test_Task1_GT/gt_img_1.txt": f"{line},###",
        "ch4_test_images/img_1.jpg": SIZE,
    }
    dataset = read_dataset(write_tree(tmp_path, files))
    (train,), (test,) = dataset.split("train"), dataset.split("test")
    assert (train.image, train.texts, train.ignore[0]) == (None, ["1,000 円"], False)
    assert test.image.name == "img_1.jpg"


def test_yolo_splits_follow_the_yaml_even_with_a_stale_path(tmp_path):
    files = {"data.yaml": "path: /gone\ntrain: ../images/day\nval: images/night\nnames:\n  0: ship"}
    for folder in ("day", "night"):
        files |= {
            f"images/{folder}/a.v2__1.JPG": SIZE,
            f"labels/{folder}/a.v2__1.txt": f"0 {FRACTIONS}",
        }
    files["images/day/empty.png"] = SIZE
    for path in (write_tree(tmp_path, files), tmp_path / "data.yaml"):
        dataset = read_dataset(path)
        assert names(dataset) == {"train": ["a.v2__1", "empty"], "val": ["a.v2__1"]}
        assert dataset.split("val")[0].image.parent.name == "night"


def test_lists_do_not_claim_namesakes_from_another_split(tmp_path):
    files = {"train.txt": "train/a.png", "val.txt": "val/a.png"}
    for split in ("train", "val"):
        files |= {f"{split}/a.png": SIZE, f"{split}/a.txt": f"{ROW} ship"}
    assert names(read_dataset(write_tree(tmp_path, files))) == {"train": ["a"], "val": ["a"]}


def test_a_zip_reads_like_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("export/valid/labelTxt/a.txt", f"{ROW} ship 0")
        archive.writestr("__MACOSX/export/._a.txt", b"\0\1")
    assert names(read_dataset(tmp_path / "data.zip")) == {"val": ["a"]}


def test_two_converted_data_sets_in_one_folder_are_both_trained_on(tmp_path, cli):
    write_tree(tmp_path / "ships", dota("a", "b"))
    write_tree(tmp_path / "cars", dota("train/c", "val/d", name="car"))
    for name in ("ships", "cars"):
        assert (
            cli("convert", tmp_path / name, "--to", "yolo", "--out", tmp_path / "both" / name)[0]
            == 0
        )
    dataset = read_dataset(tmp_path / "both")
    assert names(dataset) == {"train": ["c", "a", "b"], "val": ["d"]}
    assert objects(dataset) == {"a": ["ship"], "b": ["ship"], "c": ["car"], "d": ["car"]}


def test_what_a_list_omits_is_left_out_but_a_folder_it_never_mentions_is_not(tmp_path):
    files = dota("old/a", "old/b", "old/omitted", "new/c") | {"train.txt": "a", "test.txt": "b"}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert names(dataset) == {"train": ["c", "a"], "test": ["b"], "unlisted": ["omitted"]}
    assert_all_accounted_for(dataset, tmp_path)
    (tmp_path / "train.txt").unlink()
    assert [s.name for s in read_dataset(tmp_path).training_samples()] == ["c", "a", "omitted"]


def test_lists_tell_namesakes_by_their_folders(tmp_path):
    files = dota("day/a", "night/a") | {"train.txt": "./day/a.png", "val.txt": "night\\a.png"}
    dataset = read_dataset(write_tree(tmp_path, files))
    folders = {name: split[0].image.parent.name for name, split in dataset.splits.items()}
    assert folders == {"train": "day", "val": "night"}


def test_the_lists_of_one_data_set_do_not_change_the_splits_of_another(tmp_path):
    files = dota("one/a", "one/b", "two/c") | {"two/sets/trainval.txt": "c"}
    files |= {"one/train.txt": "a", "one/val.txt": "b", "one/trainval.txt": "a\nb"}
    assert names(read_dataset(write_tree(tmp_path, files))) == {"train": ["a", "c"], "val": ["b"]}


def test_trainval_beside_train_adds_only_what_is_new(tmp_path):
    write_tree(tmp_path, dota("train/a", "trainval/a", "trainval/b"))
    (tmp_path / "trainval/a.png").write_bytes((tmp_path / "train/a.png").read_bytes())
    dataset = read_dataset(tmp_path)
    assert [sample.name for sample in dataset.training_samples()] == ["a", "b"]
    assert_all_accounted_for(dataset, tmp_path)


def test_only_rotdets_own_workdirs_and_drawings_are_passed_over(tmp_path, cli):
    record = json.dumps({"versions": {"rotdet": "0.2.1"}, "format_version": 2})
    files = yolo("mine/", "a") | {"mine/run.json": '{"day": 3}', "run/run.json": record}
    write_tree(tmp_path, files | yolo("run/scenes/", "b"))
    for _ in range(2):
        assert cli("inspect", tmp_path, "--draw", tmp_path / "mine/images")[0] == 0
    assert (tmp_path / "mine/images/all_a.jpg").exists()
    assert names(read_dataset(tmp_path)) == {"all": ["a"]}


def test_a_yaml_file_may_name_a_folder_of_backgrounds_but_not_a_split_of_them(tmp_path):
    text = "train: [images/ships, images/sea]\ntest: images/secret\nnames: [ship]"
    files = {"images/sea/b.png": SIZE, "images/secret/c.png": SIZE, "data.yaml": text}
    for path in (write_tree(tmp_path, files | yolo("", "ships/a")), tmp_path / "data.yaml"):
        dataset = read_dataset(path)
        assert (list(dataset.splits), objects(dataset)) == (["train"], {"a": ["ship"], "b": []})
        assert_all_accounted_for(dataset, tmp_path)


def test_a_yaml_files_path_comes_first(tmp_path):
    text = f"path: {tmp_path / 'tiles'}\ntrain: images/t\nvalidation: images/v\nnc: 3"
    files = yolo("tiles/", "t/a", "v/b") | yolo("here/", "t/c", "v/d") | {"here/data.yaml": text}
    dataset = read_dataset(write_tree(tmp_path, files) / "here/data.yaml")
    assert (names(dataset), dataset.classes) == ({"train": ["a"], "val": ["b"]}, ("0", "1", "2"))
    copy = read_dataset(tmp_path / "here")
    assert names(copy) == {"train": ["c"], "val": ["d"]}
    assert "outside the folder" in copy.problems[0].message


def test_a_yaml_file_from_windows_finds_the_folders_beside_it(tmp_path):
    text = "train: D:\\boats\\day\\images\ntest: D:\\boats\\test\\images\nnames: [ship]"
    write_tree(tmp_path, yolo("day/", "a") | yolo("", "b") | {"data.yaml": text})
    assert names(read_dataset(tmp_path / "data.yaml")) == {"train": ["a"]}


@pytest.mark.parametrize(
    ("end", "encoding"), [("\r", "utf-8"), ("\r\n", "utf-8-sig"), ("\n", "utf-16")]
)
def test_a_yaml_file_reads_alike_however_it_is_saved(tmp_path, end, encoding):
    text = end.join(["val: images", "names:", "  0: båt"]).encode(encoding)
    dataset = read_dataset(write_tree(tmp_path, yolo("", "a") | {"data.yaml": text}))
    assert (names(dataset), dataset.classes) == ({"val": ["a"]}, ("båt",))


def test_class_lists_are_joined_by_name(tmp_path):
    files = yolo("one/", "a") | yolo("two/", "b") | yolo("two/", "c", number=1)
    files |= {"one/classes.txt": "Storage tank\n", "two/labels/classes.txt": "car\r\nstorage-tank"}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert objects(dataset) == {"a": ["Storage tank"], "b": ["car"], "c": ["Storage tank"]}
    assert objects(dataset.with_classes(["CAR", "storage-tank"]))["a"] == ["storage-tank"]


def test_a_model_whose_classes_are_numbers_fits_yolo_labels_that_have_names(tmp_path):
    write_tree(tmp_path, yolo("", "a", number=2) | {"classes.txt": "buoy\nskiff\nbarge"})
    assert objects(read_dataset(tmp_path).with_classes(["1", "2"])) == {"a": ["2"]}


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("names: {0: , 1: plane}", "class 0 in `names` has no plain name"),
        ("names: {ship: 0}", "the number first"),
        ("names: [ship]\nkpt_shape: [2, 2]", "keypoints"),
        (ALIASES + "names: *a12", "no plain name"),
        (ALIASES + "names: [ship]\nval: *a12", "`val` must be a path"),
        (f"names: {'[' * 5000}{']' * 5000}", "nested too deeply"),
        ("names: [ship", "not valid YAML"),
        ("nc: " + "9" * 5000, "needs `names`"),
    ],
    ids=range(8),
)
def test_a_bad_yaml_file_is_refused_with_its_cause(tmp_path, text, message):
    write_tree(tmp_path, yolo("", "a") | {"data.yaml": f"train: images\n{text}"})
    with pytest.raises(InputError, match=f"data.yaml:.*{message}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text", ["a: 1\n---\nb: 2", "{{ template", "names: [ann, {}]", ALIASES], ids=range(4)
)
def test_an_unrelated_yaml_file_does_no_harm(tmp_path, text):
    assert names(read_dataset(write_tree(tmp_path, dota("a") | {"x.yaml": text}))) == {"all": ["a"]}


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_bad_zip_is_refused_with_its_cause(tmp_path, monkeypatch, method):
    path = tmp_path / "data.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("a.txt", f"{ROW} ship\n" * 50)
    whole = path.read_bytes()
    where = whole.index(b"PK\1\2") + 10  # Of the method, in the zip's table of contents.
    monkeypatch.setenv("ROTDET_CACHE", str(tmp_path / "cache"))
    for content, message in (
        (whole[:39] + b"\xff" * 20 + whole[59:], "damaged"),
        (whole[:50], "damaged"),
        (whole[:where] + struct.pack("<H", 9) + whole[where + 2 :], "Deflate64"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_dataset(path)
    path.write_bytes(whole)
    monkeypatch.setenv("ROTDET_CACHE", str(path / "cache"))
    with pytest.raises(InputError, match="Set ROTDET_CACHE"):
        read_dataset(path)


def test_a_stray_label_does_not_take_the_stray_image_of_a_sister_folder(tmp_path):
    files = dota("one/frame", "two/frame") | {
        "three/frame.txt": f"{ROW} car",
        "four/frame.png": SIZE,
    }
    dataset = read_dataset(write_tree(tmp_path, files))
    paired = {s.label_file.parent.name: s.image and s.image.parent.name for s in dataset.samples}
    assert paired == {"one": "one", "two": "two", "three": None}


def test_namesakes_are_compared_a_linear_number_of_times(tmp_path, monkeypatch):
    from rotdet.labels import pairing

    compared, nearness = [], pairing._nearness
    monkeypatch.setattr(pairing, "_nearness", lambda *pair: compared.append(1) or nearness(*pair))
    write_tree(tmp_path, dota(*(f"site{n // 12}/day{n % 12}/frame" for n in range(144))))
    samples = read_dataset(tmp_path).samples
    assert [sample.image.parent for sample in samples] == [s.label_file.parent for s in samples]
    assert len(compared) == len({sample.name for sample in samples}) == 144


def test_mixed_formats_are_read_by_folder_or_named_as_the_cause(tmp_path):
    files = dota("first/a") | yolo("second/", "b") | {"first/c.png": SIZE, "first/c.xml": DIOR}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert objects(dataset) == {"a": ["ship"], "c": ["ship"], "b": ["0"]}
    chosen = read_dataset(tmp_path, "dota")
    assert objects(chosen) == {"a": ["ship"]}
    assert_all_accounted_for(chosen, tmp_path)
    write_tree(tmp_path, {"first/xml/a.xml": DIOR})
    with pytest.raises(InputError, match="holds dior-r and dota labels: choose with --data-format"):
        read_dataset(tmp_path)
    (tmp_path / "first/xml/a.xml").unlink()
    write_tree(tmp_path, dota("first/d") | {"first/e.txt": f"0 {FRACTIONS}"})
    with pytest.raises(InputError, match=r"e.txt:1: .*looks like yolo, not dota"):
        read_dataset(tmp_path)


def test_several_paths_are_one_data_set(tmp_path, cli):
    files = dota("first/train/a", "first/test/b") | yolo("more/", "a", "c", number=1)
    write_tree(tmp_path, files | {"more/classes.txt": "SHIP\ncar", "more/labels/b.txt": ""})
    write_tree(tmp_path, {"more/images/a.png": (50, 40)})  # Another image of the same name.
    (tmp_path / "more/images/b.png").write_bytes((tmp_path / "first/test/b.png").read_bytes())
    dataset = read_dataset([tmp_path / "first", tmp_path / "more", tmp_path / "first/train"])
    assert (dataset.format, dataset.classes) == ("dota+yolo", ("ship", "car"))
    trained = [(s.name, s.labels.tolist()) for s in dataset.training_samples()]
    assert trained == [("first_train_a", [0]), ("more_images_a", [1]), ("c", [1])]
    assert_all_accounted_for(dataset, tmp_path)
    _, output, _ = cli(
        "inspect", tmp_path / "first/train", "--data", tmp_path / "first/test", "--json"
    )
    assert list(json.loads(output)["splits"]) == ["train", "test"]


def test_a_renamed_copy_of_a_labelled_image_is_neither_background_nor_trained_on(tmp_path):
    write_tree(tmp_path, yolo("own/", "a") | dota("own/test/b", "found/day_c", "found/test_b"))
    for copy, original in (("own/images/c", "found/day_c"), ("found/test_b", "own/test/b")):
        (tmp_path / f"{copy}.png").write_bytes((tmp_path / f"{original}.png").read_bytes())
    dataset = read_dataset([tmp_path / "own", tmp_path / "found"])
    assert names(dataset) == {"train": ["a", "day_c"], "test": ["b"], "unlisted": ["test_b"]}
    assert_all_accounted_for(dataset, tmp_path)


def test_a_later_path_replaces_the_labels_of_an_image_that_it_repeats(tmp_path):
    files = dota("old/train/a", "old/train/b", "old/val/c", name="stale")
    write_tree(tmp_path, files | dota("new/train/a", "new/val/c", name="fixed"))
    dataset = read_dataset([tmp_path / "old", tmp_path / "new"])
    assert names(dataset) == {"train": ["b", "a"], "val": ["c"]}
    assert objects(dataset) == {"a": ["fixed"], "b": ["stale"], "c": ["fixed"]}
    assert_all_accounted_for(dataset, tmp_path)


def test_corrections_without_images_keep_their_splits_and_lists(tmp_path):
    lists = {"old/train.txt": "a\nb", "old/test.txt": "c\nd", "old/inshore.txt": "c"}
    fixes = {f"new/{stem}.txt": f"{ROW} fixed" for stem in "ac"}
    write_tree(tmp_path, dota(*(f"old/{stem}" for stem in "abcd"), name="stale") | lists | fixes)
    dataset = read_dataset([tmp_path / "old", tmp_path / "new"])
    assert names(dataset) == {"train": ["b", "a"], "test": ["d", "c"]}
    assert objects(dataset) == {"a": ["fixed"], "b": ["stale"], "c": ["fixed"], "d": ["stale"]}
    assert dataset.lists["inshore"] == dataset.splits["test"][1:]


@pytest.mark.parametrize(
    ("folder", "split"),
    [
        *((folder, "test") for folder in ("testset", "TestImages", "test-dev")),
        *((folder, "val") for folder in ("eval", "dev", "DevSet")),
    ],
)
def test_other_spellings_of_a_split_are_not_trained_on(tmp_path, folder, split):
    dataset = read_dataset(write_tree(tmp_path, dota("train/a", f"{folder}/b", "latest/c")))
    assert names(dataset) == {"train": ["c", "a"], split: ["b"]}
    assert "in no split are added to `train`: 1" in dataset.problems[0].message


def test_a_dev_folder_is_for_training_if_no_other_is(tmp_path):
    dataset = read_dataset(write_tree(tmp_path, dota("dev/a", "test/b")))
    assert names(dataset) == {"train": ["a"], "test": ["b"]}


@pytest.mark.parametrize(
    "lists",
    [
        {"train_list.txt": "a.png", "val_list.txt": "b.png"},
        {"train.txt": "./images/a.png ./notes/a.xml", "valid.txt": "./images/b.png ./notes/b.xml"},
        {
            f"ImageSets/{task}/{split}.txt": stem
            for task, stems in (("Main", "ab"), ("Segmentation", "ba"))
            for split, stem in zip(("train", "val"), stems, strict=True)
        },
    ],
)
def test_lists_as_other_toolkits_write_them(tmp_path, lists):
    dataset = read_dataset(write_tree(tmp_path, dota("a", "b") | lists))
    assert names(dataset) == {"train": ["a"], "val": ["b"]}


def test_a_tables_split_column_is_followed(tmp_path):
    rows = ["image class split x1 y1 x2 y2 x3 y3 x4 y4", f"a x train {ROW}", f"b x Test {ROW}"]
    files = {"a.png": SIZE, "b.png": SIZE, "all.csv": "\n".join(rows).replace(" ", ",")}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert names(dataset) == {"train": ["a"], "test": ["b"]}
    assert all(sample.image for sample in dataset.samples)


@pytest.mark.parametrize("home", ["/home/test", "C:\\Users\\test"])
def test_another_machines_folders_name_no_split(tmp_path, home):
    rows = f"image class x1 y1 x2 y2 x3 y3 x4 y4\n{home}/work/photos/a.png x {ROW}"
    dataset = read_dataset(
        write_tree(tmp_path, {"a.png": SIZE, "train.csv": rows.replace(" ", ",")})
    )
    assert names(dataset) == {"train": ["a"]}


def test_what_ultralytics_predicted_inside_the_data_is_not_trained_on(tmp_path):
    files = yolo("train/", "a") | yolo("runs/obb/predict/", "z")
    dataset = read_dataset(write_tree(tmp_path, files))
    assert names(dataset) == {"train": ["a"]}
    assert_all_accounted_for(dataset, tmp_path)


@pytest.mark.parametrize(
    "classes", [{"_darknet.labels": "car\nship"}, {"classes.txt": "1: ship\n2: car"}]
)
def test_other_class_lists_name_yolo_numbers(tmp_path, classes):
    files = {"a.png": SIZE, "a.txt.txt": f"1 {FRACTIONS}"}  # As Notepad may name it.
    assert objects(read_dataset(write_tree(tmp_path, files | classes))) == {"a": ["ship"]}


@pytest.mark.parametrize(
    "classes",
    [
        {"r/data.yaml": "names: [car, ship]"},
        {"r/obj.names": "car\nship"},
        {"r/classes.txt": "1: ship\n0: car"},
    ],
)
def test_any_class_list_among_yolo_results_names_their_numbers(tmp_path, cli, classes):
    found = {"r/labels/a.txt": f"1 {FRACTIONS} 0.9"}
    write_tree(tmp_path, dota("data/a") | found | classes)
    flags = "--data", tmp_path / "data", "--detections", tmp_path / "r", "--json"
    assert json.loads(cli("evaluate", *flags)[1])["scores"]["50"] == pytest.approx(1)


def test_cocos_captions_and_unlabelled_test_images_do_no_harm(tmp_path):
    def coco(stem, **more):
        images, categories = [{"id": 1, "file_name": stem}], [{"id": 1, "name": "ship"}]
        return json.dumps({"images": images, "categories": categories, **more})

    box = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40]}
    files = {
        "train.json": coco("a", annotations=[box]),
        "captions_train.json": coco("a", annotations=[{"image_id": 1, "caption": "A ship."}]),
        "test.json": coco("b"),
    }
    dataset = read_dataset(write_tree(tmp_path, files | {"a.png": SIZE, "b.png": SIZE}))
    assert objects(dataset) == {"a": ["ship"]}
    assert_all_accounted_for(dataset, tmp_path)


def test_labels_that_have_their_images_borrow_no_others(tmp_path):
    files = dota("one/a", "two/c") | {"one/b.txt": f"{ROW} ship", "two/b.png": SIZE}
    dataset = read_dataset([write_tree(tmp_path, files) / "one", tmp_path / "two"])
    assert [sample.name for sample in dataset.training_samples()] == ["a", "c"]


def test_pre_labels_find_their_images_in_another_path(tmp_path):
    files = {f"photos/{name}.png": SIZE for name in ("day/a", "night/a", "c", "later")}
    write_tree(tmp_path, files | dota("photos/b", name="truth") | {"nothing/x.png": SIZE})
    found = {"day_a": "sun", "night_a": "moon", "b": "guess", "1f2e3d4c-c": "upload"}
    predict(tmp_path / "found", {f"{stem}.txt": f"{ROW} {name}" for stem, name in found.items()})
    for order in (("photos", "found"), ("found", "photos")):
        dataset = read_dataset([tmp_path / name for name in order])
        assert objects(dataset) == {
            "day_a": ["sun"],
            "night_a": ["moon"],
            "b": ["truth"],
            "c": ["upload"],
        }
        assert all(sample.image for sample in dataset.samples)
        assert_all_accounted_for(dataset, tmp_path / "photos", tmp_path / "found")
    with pytest.raises(InputError, match="nothing: no labels found"):
        read_dataset([tmp_path / "photos", tmp_path / "nothing"])


def test_pre_labels_count_once_corrected_and_never_displace_a_persons(tmp_path):
    write_tree(
        tmp_path, {f"images/{stem}.png": SIZE for stem in "abc"} | {"labels/a.txt": f"{ROW} truth"}
    )
    predict(tmp_path / "images", {f"{stem}.txt": f"{ROW} guess" for stem in "abc"})
    assert objects(read_dataset(tmp_path)) == {"a": ["truth"]}
    (tmp_path / "images/b.txt").write_text(f"{ROW} fixed")
    dataset = read_dataset(tmp_path)
    assert objects(dataset) == {"a": ["truth"], "b": ["fixed"], "c": ["guess"]}
    assert_all_accounted_for(dataset, tmp_path)


def problems_in(cli, folder, *flags):
    status, output, _ = cli("inspect", folder, "--json", *flags)
    return status, [problem["message"] for problem in json.loads(output)["problems"]]


def test_inspect_reports_an_object_labelled_twice_but_not_close_neighbours(tmp_path, cli):
    rows = [ROW, "22 30 62 50 52 70 12 50", "20.5 10 60 30.5 50 50 10 30", "35 7 58 30 35 53 12 30"]
    write_tree(tmp_path, dota("b") | {"a.png": SIZE, "a.txt": " ship\n".join([*rows, ""])})
    status, (message,) = problems_in(cli, tmp_path)
    assert (status, message[:30]) == (0, "objects labelled twice in a: 1")


def test_a_source_whose_boxes_are_all_upright_is_marked_so(tmp_path, cli):
    rows = "".join(f"{x} 5 {x + 8} 5 {x + 8} 30 {x} 30 ship\n" for x in range(0, 80, 10))
    write_tree(tmp_path, {"flat/a.txt": rows, "turned/b.txt": f"{rows}{ROW} ship"})
    flat, turned = read_dataset([tmp_path / "flat", tmp_path / "turned"]).samples
    assert flat.objects.upright.all()
    assert not turned.objects.upright.any()
    assert (
        "8 of the 8 objects are labelled as upright" in problems_in(cli, tmp_path / "flat")[1][-1]
    )


def test_inspect_refuses_an_image_that_training_would(tmp_path, cli):
    page = Image.new("L", SIZE)
    page.save(
        write_tree(tmp_path, {"a.txt": f"{ROW} ship"}) / "a.tif",
        save_all=True,
        append_images=[page],
    )
    status, (message,) = problems_in(cli, tmp_path)
    assert (status, "2 pages" in message) == (2, True)


def test_map_labels_pair_by_place_with_rasters_in_another_path(tmp_path):
    from tests.images.scenes import write_map_data

    write_map_data(tmp_path / "maps")
    together = read_dataset(tmp_path / "maps")
    assert_all_accounted_for(together, tmp_path / "maps")
    (tmp_path / "layers").mkdir()
    for file in {sample.label_file for sample in together.samples}:
        file.rename(tmp_path / "layers" / file.name)
    assert objects(read_dataset([tmp_path / "maps", tmp_path / "layers"])) == objects(together)
    assert (together.format, any(objects(together).values())) == ("map", True)


def test_accents_match_however_they_are_spelt(tmp_path):
    whole, decomposed = "b\u00e5t", "ba\u030at"
    files = {f"{decomposed}.png": SIZE, f"{whole}.txt": f"{ROW} {whole}\n{ROW} {decomposed}"}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert (len(dataset.classes), only_sample(dataset).size) == (1, SIZE)
