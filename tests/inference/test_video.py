"""Videos: reading them, and what `predict` writes for them."""

import csv
import json
import socket
import struct
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest

from rotdet.data.synthetic import write_scenes
from rotdet.errors import InputError
from rotdet.images import video as video_files
from rotdet.images.pixels import Levels
from rotdet.images.video import Video
from rotdet.inference.choices import Prediction, Scale
from rotdet.inference.detector import Detector
from rotdet.inference.video import detect_video
from tests.support import rectangle, write_tree


def write_video(path, frames, rate=20, codec="mp4v"):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path.absolute()), cv2.VideoWriter.fourcc(*codec), rate, size)
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path


def moving_square(count, size=(96, 48)):
    """In frame n, a red square has its left side at 2n, and its top at 0."""
    frames = np.random.default_rng(0).integers(0, 40, (count, *size[::-1], 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[:16, 2 * number : 2 * number + 16] = (255, 0, 0)
    return frames


class RedFinder:
    """Stands in for a model. It reads ahead, as `Detector` does, and stops after `most` frames."""

    classes, min_score = ("=red",), 0.4

    def __init__(self, most=None):
        self.most, self.scales = most, []

    def __call__(self, pixels, scale="auto", **_):
        self.scales.append(scale)
        y, x = np.nonzero(pixels[..., 0] > 150)
        boxes = [rectangle(x.min(), y.min(), x.max() + 1, y.max() + 1)] if len(x) else []
        found = np.reshape(boxes, (-1, 4, 2)) * 1.0, np.full(len(boxes), 0.9)
        chosen = Scale(2 if boxes else 0.1, "search") if scale == "auto" else Scale(scale, "set")
        return Prediction(
            *found, np.zeros(len(boxes), int), self.classes, scale=chosen, levels=Levels()
        )

    def stream(self, images, **options):
        ahead = []
        for number, image in enumerate(images):
            ahead.append(image if isinstance(image, np.ndarray) else np.zeros((9, 9, 3)))
            if number - 1 == self.most:
                raise KeyboardInterrupt
            if len(ahead) == 2:
                yield self(ahead.pop(0), **options)
        yield from (self(pixels, **options) for pixels in ahead)

    attempts = stream


@pytest.fixture
def predict(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, detector=None, out="out"):
        monkeypatch.setattr(Detector, "load", lambda _: detector or RedFinder())
        return cli("predict", "--model", "any", "--out", out, *arguments)

    return run


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def decoded(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return frames, capture.get(cv2.CAP_PROP_FPS)


def test_each_frame_is_written_with_its_number_and_time_beside_images(predict, tmp_path):
    write_tree(tmp_path, {"in/a.png": (64, 64), "in/script.ts": "Greeter();"})
    write_video("in/港 %d.MP4", moving_square(6), rate=12.5)
    assert predict("in")[0] == predict("in", "--format=csv")[0] == 0
    frames = lines("out/港 %25d.frames.jsonl")
    assert [(f["frame"], f["time"]) for f in frames] == [(n, n * 8 / 100) for n in range(6)]
    centres = [f["detections"][0]["box"][:2] for f in frames]
    assert centres == [[8 + 2 * n, 8] for n in range(6)]
    assert len(json.loads(Path("out/detections.json").read_text())["images"]) == 1
    *_, last = csv.DictReader(Path("out/港 %25d.frames.csv").read_text().splitlines())
    columns = "frame", "time", "class", "score", "centre_x", "x2", "y3"
    assert [last[c] for c in columns] == ["5", "0.4", "'=red", "0.9", "18.0", "26.0", "16.0"]


def test_the_drawn_video_keeps_the_rate_and_is_never_input(predict):
    write_video("in/a.mp4", moving_square(4, (140, 50)), rate=29.97)
    for _ in range(2):
        assert predict("in", "--draw", out="in")[0] == 0
    assert sorted(p.name for p in Path("in").glob("a*")) == [
        "a.drawn.mp4",
        "a.frames.jsonl",
        "a.mp4",
    ]
    frames, rate = decoded("in/a.drawn.mp4")
    # Enlarged to 512 x 183, with a row added. The first class's outline is cyan.
    assert (len(frames), frames[0].shape, rate) == (4, (184, 512, 3), pytest.approx(29.97))
    assert frames[3][56:60, 30:70, 1].max(axis=0).min() > 150 and frames[3][45, 50, 0] > 200
    status, _, said = predict("in/a.drawn.mp4")
    assert status == 2 and "rotdet drew this" in said


def test_a_users_file_is_not_replaced_by_a_video(predict, tmp_path):
    write_tree(tmp_path, {"out/a.drawn.mp4": "mine"})
    assert predict(write_video("a.mp4", moving_square(2)), "--draw")[0] == 2
    assert [path.read_text() for path in Path("out").glob("a*")] == ["mine"]


@pytest.mark.parametrize("flag", ["--format=yolo", "--unsure-first"])
def test_options_for_images_refuse_a_video_or_say_that_it_is_left_out(predict, tmp_path, flag):
    status, _, said = predict(write_video("in/a.mp4", moving_square(2)), flag)
    assert status == 2 and "a.mp4: " in said and not Path("out").exists()
    write_tree(tmp_path, {"in/b.png": (64, 64)})
    status, _, said = predict("in", flag)
    assert status == 0 and "Videos left out: 1" in said


def test_a_stopped_run_keeps_its_frames_and_runs_again(predict):
    write_video("a.mp4", moving_square(9))
    assert predict("a.mp4", "--draw", detector=RedFinder(most=5))[0] == 130
    assert len(lines("out/a.frames.jsonl")) == len(decoded("out/a.drawn.mp4")[0]) == 5
    assert Path("out/a.frames.jsonl.UNFINISHED").exists()
    assert predict("a.mp4", "--draw")[0] == 0
    assert len(lines("out/a.frames.jsonl")) == 9 and not list(Path("out").glob("*UNFINISHED"))


@pytest.mark.parametrize(
    ("name", "lost", "message"),
    [("a.avi", "end", "cut short"), ("a.mkv", "end", "cut short"), ("a.avi", "middle", "damaged")],
)
def test_a_damaged_video_is_named_and_what_was_read_is_kept(predict, name, lost, message):
    content = write_video(name, moving_square(40), codec="MJPG").read_bytes()
    half, tenth = len(content) // 2, len(content) // 10
    rest = bytes(2 * tenth) + content[half + 2 * tenth :] if lost == "middle" else b""
    Path(name).write_bytes(content[:half] + rest)
    status, _, said = predict(name, write_video("b.mp4", moving_square(3)))
    kept = len(lines("out/a.frames.jsonl"))
    assert status == 2 and f"{name}: is {message}" in said and f" {kept} " in said
    assert kept in (range(30, 35) if rest else range(15, 23))
    assert len(lines("out/b.frames.jsonl")) == 3


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "mp4v"), ("a.m2ts", "mpg2"), ("a.wmv", "WMV2")]
)
def test_a_cut_stream_does_not_pass_for_a_shorter_video(predict, name, codec):
    content = write_video(name, moving_square(40), 25, codec).read_bytes()
    assert predict(name)[0] == 0
    cut = Path(f"cut-{name}")
    cut.write_bytes(content[: len(content) * 2 // 3 | 1])
    status, _, said = predict(cut)
    assert status == 2 and f"{cut}: is cut short" in said


def test_frames_lost_from_a_stream_show_in_the_times(predict):
    content = write_video("a.mkv", moving_square(40)).read_bytes()
    half = len(content) // 2
    Path("a.mkv").write_bytes(content[:half] + bytes(half // 3) + content[half + half // 3 :])
    assert "a.mkv: has no frames from" in predict("a.mkv")[2]
    assert lines("out/a.frames.jsonl")[-1]["time"] == 39 / 20


def test_a_video_without_its_index_is_refused(predict):
    content = write_video("a.mp4", moving_square(9)).read_bytes()
    Path("a.mp4").write_bytes(content[: len(content) // 2])
    status, _, said = predict("a.mp4")
    assert status == 2 and "a.mp4: has no frame that can be read" in said


def test_frames_are_turned_as_a_player_turns_them(tmp_path):
    content = write_video(tmp_path / "a.mp4", moving_square(1)).read_bytes()
    # The track header's matrix takes (x, y) to (-y, x): a quarter turn clockwise.
    start, one = content.index(b"tkhd") + 44, 1 << 16
    matrix = struct.pack(">5i", 0, one, 0, -one, 0)
    (tmp_path / "a.mp4").write_bytes(content[:start] + matrix + content[start + 20 :])
    (frame,) = Video(tmp_path / "a.mp4")
    assert frame.shape == (96, 48, 3) and frame[8, 40, 0] > 200


@pytest.mark.parametrize("signature_fooled", [False, True])
def test_a_playlist_opens_no_other_file_and_no_connection(tmp_path, monkeypatch, signature_fooled):
    if signature_fooled:
        monkeypatch.setattr(video_files, "_container", lambda _: "mov")
    write_video(tmp_path / "private.mp4", moving_square(2))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for text in (
            "ffconcat version 1.0\nfile private.mp4\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n",
        ):
            (tmp_path / "list.mp4").write_text(text)
            with pytest.raises(InputError, match=r"list\.mp4: "):
                Video(tmp_path / "list.mp4")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_scale_is_searched_for_a_few_times_on_frames_that_show_something(tmp_path):
    frames, finder = moving_square(32), RedFinder()
    frames[:20] = 0
    results = list(detect_video(finder, write_video(tmp_path / "a.mp4", frames)))
    assert [found.scale.factor for _, found in results] == [2] * 32
    assert finder.scales.count("auto") <= 8


def test_neither_frames_nor_results_are_kept(predict):
    alive, most = weakref.WeakValueDictionary(), []

    class Watcher(RedFinder):
        def __call__(self, pixels, **options):
            found = super().__call__(pixels, **options)
            alive.update({id(thing): thing for thing in (pixels, found.corners)})
            most.append(len(alive))
            return found

    assert predict(write_video("a.mp4", moving_square(40)), detector=Watcher())[0] == 0
    assert len(most) > 40 and max(most) < 10


def test_a_model_finds_in_a_video_what_it_finds_in_its_frames(detector, tmp_path):
    scenes = sorted(write_scenes(tmp_path / "scenes", {"test": 4}).rglob("*.png"))
    images = [cv2.imread(str(path))[..., ::-1] for path in scenes]
    path = write_video(tmp_path / "a.mkv", images, codec="FFV1")  # Lossless.
    for (frame, found), scene in zip(detect_video(detector, path), scenes, strict=True):
        assert scenes[frame.number] == scene and len(found)
        assert found.corners == pytest.approx(detector(scene).corners, abs=0.01)


def test_classes_and_the_nms_threshold_reach_images_and_videos(detector, predict, trained):
    scene = trained / "scenes/test/images/test0000.png"
    write_video("a.mkv", [cv2.imread(str(scene))[..., ::-1]], codec="FFV1")

    def names(*flags):
        assert predict("a.mkv", scene, *flags, detector=detector)[0] == 0
        (image,) = json.loads(Path("out/detections.json").read_text())["images"]
        (frame,) = lines("out/a.frames.jsonl")
        in_image, in_frame = ([d["class"] for d in x["detections"]] for x in (image, frame))
        assert in_image == in_frame
        return in_frame

    every = names()
    first = [name for name in every if name == every[0]]
    assert names("--classes", every[0]) == first != every
    assert names("--classes", detector.classes.index(every[0])) == first
    assert len(names("--nms-iou=1")) > len(every)
    status, _, said = predict("a.mkv", "--classes=unicorn", detector=detector)
    assert status == 2 and "unicorn" in said and lines("out/a.frames.jsonl")
