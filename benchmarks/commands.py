"""The rows of speed.py that time whole processes."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import IMPORT_YOLO, ROTDET, best_time, run

# Untrained, so it has no detections to handle: a trained one takes at least this long.
YOLO_PROGRAM = """
options = dict(imgsz=416, stream=True, save_txt=True, verbose=False, project=sys.argv[2])
print(sum(1 for _ in YOLO("yolo26n-obb.yaml").predict(sys.argv[1], **options)), "images")
"""

Row = tuple[str, float, dict[str, float]]  # The work, our seconds, and each peer's.


def _seconds(*arguments: object, out: bool = False) -> float:
    def once() -> None:
        with tempfile.TemporaryDirectory() as folder:
            run(ROTDET, *arguments, *("--out", folder) * out)

    return best_time(once)[0]


def _until_first_step(data: Path, cache: str) -> float:
    with tempfile.TemporaryDirectory() as workdir:
        log, start = Path(workdir, "metrics.jsonl"), time.monotonic()
        command = [ROTDET, "train", "--data", data, "--workdir", workdir, "--set=train.log_every=1"]
        with subprocess.Popen(command, env=os.environ | {"ROTDET_CACHE": cache}) as process:
            while not (log.exists() and log.stat().st_size):
                assert process.poll() is None
                time.sleep(0.05)
            process.kill()
        return time.monotonic() - start


def rows(
    dota: Path | None, ssdd: Path | None, model: Path | None, pythons: list[str]
) -> Iterator[Row]:
    yield "`rotdet --help`", _seconds("--help"), {}
    if dota:
        yield "`inspect`, DOTA's 1,869 label files", _seconds("inspect", dota), {}
        yield "`convert` of the same", _seconds("convert", dota, "--to", "coco", out=True), {}
    if ssdd:
        with tempfile.TemporaryDirectory() as cache:
            yield "The first training step on SSDD", _until_first_step(ssdd, cache), {}
            yield "The same, from the cache", _until_first_step(ssdd, cache), {}
    if ssdd and model:
        images, predict = ssdd / "JPEGImages", ("predict", "--model", model)
        yield "`predict`, one image", _seconds(*predict, min(images.iterdir()), out=True), {}
        peers, program = {}, IMPORT_YOLO + YOLO_PROGRAM
        with tempfile.TemporaryDirectory() as folder:
            for python in pythons:
                if "images" in (peer := run(python, "-c", program, images, folder)).output:
                    peers["YOLO26n-obb"] = peer.seconds
                    break
            ours = run(ROTDET, *predict, images, "--out", Path(folder, "ours"), "--format=yolo")
        yield "`predict`, SSDD's 1,160 images", ours.seconds, peers
