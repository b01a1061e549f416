"""Times `rotdet inspect` on many small labelled images, and on many folders of namesakes.

python benchmarks/inspecting.py [--images 50000] [--folders 2000] [--keep DIR]
"""

import argparse
import io
import json
import resource
import tempfile
from pathlib import Path

import numpy as np
from common import ROTDET, run
from PIL import Image

from rotdet import geometry

OBJECTS_PER_IMAGE = 5
WIDTH, HEIGHT = 320, 240


def write(folder: Path, stems: list[tuple[str, str]], data_format: str) -> None:
    """An image and a label file for each pair of stems."""
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg := io.BytesIO(), "jpeg")
    rng = np.random.default_rng(0)
    boxes = rng.uniform(
        (40, 40, 20, 8, 0), (280, 200, 60, 20, 3), (len(stems), OBJECTS_PER_IMAGE, 5)
    )
    scale, digits, layout = (
        ((WIDTH, HEIGHT), 6, "0 {}") if data_format == "yolo" else (1, 1, "{} ship 0")
    )
    corners = (geometry.to_corners(boxes) / scale).round(digits).reshape(len(stems), -1, 8)
    for (image, label), rows in zip(stems, corners.tolist(), strict=True):
        text = "\n".join(layout.format(" ".join(map(str, row))) for row in rows)
        for name, content in ((f"{image}.jpg", jpeg.getvalue()), (f"{label}.txt", text.encode())):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    if data_format == "yolo":
        (folder / "data.yaml").write_text("train: images/train\nnames: [ship]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--folders", type=int, default=2_000)
    parser.add_argument("--keep", type=Path, help="where to keep the data between runs")
    options = parser.parse_args()
    flat = [(f"images/train/{n}", f"labels/train/{n}") for n in range(options.images)]
    namesakes = [(f"{n}/frame", f"{n}/frame") for n in range(options.folders)]
    cases = (("dota", "dota", flat), ("yolo", "yolo", flat), ("namesakes", "dota", namesakes))
    with tempfile.TemporaryDirectory() as temporary:
        for name, data_format, stems in cases:
            folder = (options.keep or Path(temporary)) / f"{name}-{len(stems)}"
            if not folder.exists():
                write(folder, stems, data_format)
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            output, seconds, gigabytes = run(ROTDET, "inspect", folder, "--json")
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            images = sum(split["images"] for split in json.loads(output)["splits"].values())
            print(f"{name}: {images} images, {seconds:.1f} s ({cpu:.1f} CPU), {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
