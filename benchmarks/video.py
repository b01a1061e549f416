"""`rotdet predict` on a video, against the network alone, and its memory at two lengths.

    python benchmarks/video.py MODEL ssdd/JPEGImages [--frames 1000] [--size 500x350]

The video pans across the images. The network's own speed is that of its compiled program on frames
that are already decoded, resized and padded: the better of one and of two calls at a time.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import jax
import numpy as np
from common import ROTDET, run

from rotdet import Detector
from rotdet.images.video import Video, writing_video
from rotdet.inference import views
from rotdet.inference.prediction import predict_files

FRAMES_PER_IMAGE = 25


def make_video(path: Path, images: list[Path], count: int, size: tuple[int, ...]) -> Path:
    with writing_video(path, 25) as add:
        for number in range(count):
            index, step = divmod(number, FRAMES_PER_IMAGE)
            if step == 0:
                pixels = cv2.resize(cv2.imread(str(images[index % len(images)])), size)[..., ::-1]
            add(np.roll(pixels, 2 * step, axis=1))
    return path


def network_seconds(detector: Detector, video: Path, count: int) -> float:
    """For `count` frames, at the scale of training."""
    inputs, sizing = [], detector.run.sizing
    for pixels in Video(video).frames_at(np.arange(40) / 40):
        (view,) = views.plan_views(sizing, pixels.shape[1::-1], (1,), False)
        resized = cv2.resize(pixels, view.tile.size, interpolation=cv2.INTER_AREA)
        inputs.append(jax.device_put(views.padded(sizing, resized, square=False)[None]))
    program = jax.jit(detector.candidates)

    def call(number: int) -> None:
        images = inputs[number % len(inputs)]
        jax.block_until_ready(program(detector.variables, images, np.float32(detector.min_score)))

    call(0)
    times = []
    for threads in (1, 2):
        start = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(call, range(count)))
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--size", default="500x350")
    arguments = parser.parse_args()
    count, size = arguments.frames, tuple(map(int, arguments.size.split("x")))
    images = sorted(arguments.images.glob("*.jpg"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lengths = count // 5, count
        videos = [make_video(folder / f"{n}.mp4", images, n, size) for n in lengths]
        # First, as a child's peak memory starts from its parent's. One run fills JAX's cache.
        command = ROTDET, "predict", "--model", arguments.model, "--out", folder / "out"
        run(*command, make_video(folder / "few.mp4", images, 3, size))
        for length, video in zip(lengths, videos, strict=True):
            _, seconds, peak = run(*command, video)
            print(f"The command, {length} frames: {seconds:.1f} s, peak memory {peak:.3f} GB")

        detector = Detector.load(arguments.model)
        predict_files(detector, [folder / "few.mp4"], folder / "out")
        network = network_seconds(detector, videos[-1], count)
        print(f"The network alone: {count / network:.1f} frames/s")
        for title, draw in (("Detections", False), ("With --draw", True)):
            start = time.perf_counter()
            predict_files(detector, videos[-1:], folder / "out", draw=draw)
            seconds = time.perf_counter() - start
            print(f"{title}: {count / seconds:.1f} frames/s, {network / seconds:.0%} of that")


if __name__ == "__main__":
    main()
