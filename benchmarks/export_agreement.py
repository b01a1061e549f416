"""Compares an ONNX file, fed as docs/export.md feeds it, with `Detector` on a test split.

python benchmarks/export_agreement.py MODEL DATA
"""

import argparse
import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import ROTDET, run

import rotdet
from rotdet.data.records import Detections
from rotdet.evaluation.protocols import score
from rotdet.inference.detector import SCORING_MIN_SCORE
from rotdet.inference.views import usual_side


def documented_program(folder: str) -> Any:
    page = (Path(__file__).resolve().parent.parent / "docs/export.md").read_text()
    names: dict[str, Any] = {}
    with contextlib.chdir(folder):
        exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    return names["detect"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    detector = rotdet.Detector.load(options.model)
    samples = rotdet.read_dataset(options.data).split("test")
    with tempfile.TemporaryDirectory() as folder:
        flags = "--format=onnx", f"--out={folder}/ships.onnx", f"--min-score={SCORING_MIN_SCORE}"
        run(ROTDET, "export", "--model", options.model, *flags)
        detect = documented_program(folder)
    exported = [Detections(*detect(sample.image), detector.classes) for sample in samples]
    usual = list(detector.stream(samples, min_score=SCORING_MIN_SCORE))
    detector._runner.shape = (usual_side(detector.run.sizing),) * 2  # As the program pads.
    found = list(detector.stream(samples, min_score=SCORING_MIN_SCORE))
    gaps = []
    for ours, theirs in zip(found, exported, strict=True):
        ours, theirs = (side[side.scores >= detector.min_score] for side in (ours, theirs))
        assert ours.names == theirs.names
        gaps += np.abs(ours.corners - theirs.corners).max(axis=(1, 2)).tolist()
    print(f"The {len(gaps)} detections above the cut-off differ by at most {max(gaps):.1e} px.")
    for name, detections in (("Detector", usual), ("On squares", found), ("ONNX", exported)):
        print(name, 100 * score(samples, detections, detector.classes).scores["50:95"])
