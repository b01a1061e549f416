import dataclasses
import itertools

import cv2
import numpy as np
import pytest
import shapely
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st
from tensorflow_datasets.core import shuffle

import rotdet.data.datasets  # noqa: F401
from rotdet import InputError, geometry, read_dataset
from rotdet.data.objects import Objects
from rotdet.data.synthetic import write_scenes
from rotdet.images.tiling import choose_sizing, cut_objects, plan_tiles
from rotdet.pipeline import builder
from rotdet.pipeline.augment import Augmentation, random_crop
from rotdet.pipeline.batches import balanced_order, training_batches
from rotdet.pipeline.padding import capacity_for, stack_examples
from tests.support import polygon, rectangle, sample, write_tree

EVERYTHING = Augmentation("both", 0.8, grey_probability=0.5, zoom=(0.7, 1.4), brightness=0.2)


def painted(box, side=120):
    y, x = np.indices((4 * side, 4 * side))
    fine = shapely.contains_xy(polygon(box), (x + 0.5) / 4, (y + 0.5) / 4)
    image = cv2.resize(fine.astype(np.uint8) * 200, (side, side), interpolation=cv2.INTER_AREA)
    return {**sample([geometry.to_corners(box)]).objects.arrays(), "image": np.dstack([image] * 3)}


ONE_BOX = painted([50, 70, 40, 14, 0.4])


@given(seed=st.integers(0, 10**6), step=st.sampled_from([0, 15, 90]))
def test_augmentation_moves_pixels_and_labels_together(seed, step):
    augmentation = dataclasses.replace(EVERYTHING, rotate_step=step)
    crop = random_crop(ONE_BOX, np.random.default_rng(seed), 260, augmentation)
    moments = cv2.moments(crop["image"][..., 0].astype(float))
    mass = moments["m00"]
    centre = np.array([moments["m10"], moments["m01"]]) / mass + 0.5
    spread = (
        np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / mass
    )
    (box,) = geometry.from_points(crop["corners"])
    mean, covariance = geometry.to_gaussian(box)
    np.testing.assert_allclose(centre, mean, atol=0.15)
    np.testing.assert_allclose(spread, covariance / 3, atol=3)
    if step:
        turns = np.degrees([box[4] - 0.4, box[4] + 0.4]) / step
        assert np.abs(turns - turns.round()).min() < 1e-6


@given(x=st.floats(-30, 130), y=st.floats(-30, 130), theta=st.floats(-1.5, 1.5))
def test_a_cut_box_keeps_its_angle_and_nothing_visible_is_dropped(x, y, theta):
    box = np.array([x, y, 70, 12, theta])
    seen = cut_objects(Objects(geometry.to_corners(box[None])), (100, 100))
    corners, ignore = seen.corners, seen.ignore
    visible = polygon(box).intersection(shapely.box(0, 0, 100, 100)).area / (70 * 12)
    assert len(seen) or visible == 0
    if len(seen):
        cut = geometry.from_points(corners[0])
        np.testing.assert_allclose(cut[3:], box[3:], atol=1e-6)
        assert polygon(box).buffer(1e-6).covers(polygon(cut))
        assert not (visible > 0.6 and ignore[0]) and not (visible < 0.3 and not ignore[0])


def test_a_cut_box_ends_at_the_border():
    corners = cut_objects(Objects(np.array([rectangle(60.0, 10, 120, 20)])), (100, 100)).corners
    np.testing.assert_allclose(corners[0], rectangle(60, 10, 100, 20), atol=1e-9)


@given(width=st.integers(1, 9000), scale=st.floats(0.1, 3), overlap=st.floats(20, 250))
def test_tiles_cover_the_image_and_overlap_enough(width, scale, overlap):
    tiles = plan_tiles((width, 50), scale, 512, overlap)
    assert (tiles[0].window[0], tiles[-1].window[2]) == (0, width)
    assert all(tile.size[0] <= 512 for tile in tiles)
    for before, after in itertools.pairwise(tiles):
        assert (before.window[2] - after.window[0] + 1) * scale >= overlap - 1e-6
        assert before.core[2] == after.core[0]


def test_large_scenes_of_small_objects_are_tiled_and_photos_are_fitted():
    def sizing(thickness):
        scene = dataclasses.replace(sample([rectangle(0, 0, 200, thickness)]), size=(2000, 1500))
        return choose_sizing([scene], 500, "auto", 1.0)

    assert sizing(12).scale_for((2000, 1500)) == 1
    assert [sizing(80).scale_for((side, 99)) for side in (100, 2500, 20_000)] == [0.25, 0.2, 0.25]


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path / "scenes", {"train": 5})


def prepared(scenes, storage=None):
    samples = read_dataset(scenes).split("train")
    return builder.prepare(samples, storage or builder.Storage(), scenes, scenes.parent / "cache")


def test_prepared_data_is_lossless_and_follows_edits(scenes):
    before = sorted(scenes.rglob("*"))
    image = scenes / "train/images/train0000.png"
    np.testing.assert_array_equal(prepared(scenes)[0]["image"], cv2.imread(image)[..., ::-1])
    (scenes / "train/labelTxt/train0000.txt").write_text("1 2 30 2 30 9 1 9 boat 1")
    assert prepared(scenes)[0]["corners"].tolist() == [rectangle(1, 2, 30, 9)]
    (scenes / "train/labelTxt/train0001.txt").write_text("")
    cv2.imwrite(image, np.zeros((128, 128, 3), np.uint8))
    assert not prepared(scenes)[0]["image"].any()
    assert prepared(scenes)[1]["corners"].shape == (0, 4, 2)
    assert sorted(scenes.rglob("*")) == before


def test_an_interrupted_preparation_is_not_taken_for_complete(scenes, monkeypatch):
    calls, real = itertools.count(), builder.read_window

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(builder, "read_window", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepared(scenes)
    assert len(prepared(scenes)) == 5


def test_a_truncated_image_stops_preparation_by_name(scenes):
    image = scenes / "train/images/train0002.png"
    image.write_bytes(image.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"^\S*train0002\.png: cannot read"):
        prepared(scenes)


def test_batches_depend_only_on_the_seed_and_the_step(scenes):
    def first(count, **options):
        settings = {"crop_size": 64, "augmentation": EVERYTHING, "batch_size": 3, "capacity": 16}
        batches = training_batches(prepared(scenes), **settings, **options)
        return [batch["image"] for batch in itertools.islice(batches, count)]

    whole = first(6, seed=1)
    np.testing.assert_array_equal(first(2, seed=1, first_step=4), whole[4:])
    assert not np.array_equal(first(1, seed=2)[0], whole[0])


def test_padding_has_room_for_every_object_or_says_so():
    crowd = dataclasses.replace(
        sample([rectangle(i, 0, i + 1, 5) for i in range(70)]), size=(99, 9)
    )
    example = {**crowd.objects.arrays(), "image": np.zeros((9, 99, 3), np.uint8)}
    (stored,) = builder.Storage().objects([crowd])
    assert stack_examples([example], capacity_for([stored.labels]))["present"].sum() == 70
    with pytest.raises(ValueError, match="70 objects"):
        stack_examples([example], 64)


@pytest.mark.parametrize(
    ("name", "files", "label"),
    [
        (
            "dota/v1.5",
            {"train/labelTxt/a.txt": "1 2 9 2 9 6 1 6 container-crane 0"},
            "container-crane",
        ),
        ("icdar2015", {"train/gt_a.txt": "1,2,9,2,9,6,1,6,word"}, "text"),
        ("msra_td500", {"train/a.gt": "0 0 1 2 8 4 0"}, "text"),
        ("ucas_aod", {"train/CAR/a.txt": "1 2 9 2 9 6 1 6 0 1 2 8 4"}, "car"),
        (
            "hrsc2016",
            {
                "a.xml": '<HRSC_Image><HRSC_Object mbox_cx="5" mbox_cy="4" '
                'mbox_w="8" mbox_h="4" mbox_ang="0"/></HRSC_Image>'
            },
            "ship",
        ),
    ],
)
def test_the_papers_data_sets_open_by_name(tmp_path, monkeypatch, name, files, label):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    write_tree(tmp_path / "download", {"train/a.png": (20, 10), **files})
    config = tfds.download.DownloadConfig(manual_dir=tmp_path / "download")
    for options in ({"download_config": config}, {}):  # The second time needs no download.
        source = tfds.data_source(name, split="train", download_and_prepare_kwargs=options)
        assert list(tmp_path.glob("tfds/**/*.parquet-*"))
        assert source[0]["image"].shape == (10, 20, 3)
        assert source[0]["corners"].tolist() == [rectangle(1, 2, 9, 6)]
        assert source.dataset_info.metadata["classes"][source[0]["labels"][0]] == label


def test_grey_is_the_weighted_sum_unless_a_class_needs_its_colour():
    image, rng = np.full((4, 4, 3), [200, 100, 50], np.uint8), np.random.default_rng(0)
    augmentation = Augmentation(grey_probability=1, keep_colour=[2])
    assert (augmentation.recolour(image, np.array([1]), rng) == 124).all()
    assert (augmentation.recolour(image, np.array([1, 2]), rng) == image).all()


def test_balancing_repeats_the_records_of_rare_classes():
    labels = [np.array([0])] * 158 + [np.array([], int), np.array([0, 1, 1])]
    assert np.bincount(balanced_order(labels)).tolist() == [1] * 159 + [4]


def test_large_data_is_prepared_in_shards_without_tensorflow(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 1)
    monkeypatch.setattr(builder, "_SHARD_BYTES", 150_000)
    samples = read_dataset(scenes).split("train")
    source = builder.prepare(samples, builder.Storage(), scenes, tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/**/*.parquet-*"))) > 1
    names = [sample.name.encode() for sample in samples]
    assert [example["name"] for example in source] == names
    (folder,) = tmp_path.glob("cache/*/*/")
    parts = builder.RotatedObjects(data_dir=folder).as_data_source(["train[1:4]", "train[4:]"])
    assert [[example["name"] for example in part] for part in parts] == [names[1:4], names[4:]]
    # tfds's own reader of Parquet agrees.
    stock = tfds.builder_from_directory(next(folder.glob("rot*/*/"))).as_data_source("train")
    np.testing.assert_equal(stock[3], source[3])


def test_a_cache_that_cannot_be_written_is_named_with_the_fix(scenes):
    (scenes.parent / "cache").write_text("A file stops even the superuser.")
    with pytest.raises(InputError, match=r"cache: .*cannot be stored here.*ROTDET_CACHE"):
        prepared(scenes)


def test_hosts_read_their_own_shares_of_a_batch_down_to_one_crop(scenes, tmp_path):
    source = builder.prepare(read_dataset(scenes).samples, builder.Storage(), scenes, tmp_path)
    settings = {"crop_size": 64, "augmentation": Augmentation(), "capacity": 32, "seed": 0}

    def third(**share):
        batches = training_batches(source, batch_size=2, first_step=3, **settings, **share)
        return next(iter(batches))["image"]

    np.testing.assert_array_equal(third(), [third(host=i, hosts=2)[0] for i in range(2)])
