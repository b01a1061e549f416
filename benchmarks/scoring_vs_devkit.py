"""Times scoring at ten thresholds beside ten runs of dotadevkit, as whole processes.

python benchmarks/scoring_vs_devkit.py LABELS RESULTS.zip [--peer-python PYTHON]

LABELS is one folder of DOTA label files. dotadevkit needs `swig` to install.
"""

import argparse
import json
import sys
import tempfile
import zipfile
from pathlib import Path

from common import ROTDET, run

DEVKIT_PROGRAM = """
import contextlib, glob, json, sys
from dotadevkit.evaluate.task1 import voc_eval

labels, folder, threshold = sys.argv[1:]
scores = {}
with contextlib.redirect_stdout(None):
    for path in glob.glob(f"{folder}/Task1_*.txt"):
        name = path.rpartition("Task1_")[2][:-4]
        files = f"{folder}/Task1_{{:s}}.txt", f"{labels}/{{:s}}.txt", f"{folder}/images.txt"
        scores[name] = voc_eval(*files, name, ovthresh=float(threshold), use_07_metric=True)[2]
print(json.dumps(scores))
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()

    ours = run(
        ROTDET, "evaluate", "--data", options.labels, "--detections", options.results, "--json"
    )
    classes, seconds, difference = json.loads(ours.output)["classes"], 0.0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(options.results).extractall(folder)
        Path(folder, "images.txt").write_text(
            "\n".join(p.stem for p in options.labels.glob("*.txt"))
        )
        for percent in range(50, 100, 5):
            theirs = run(
                options.peer_python, "-c", DEVKIT_PROGRAM, options.labels, folder, percent / 100
            )
            seconds += theirs.seconds
            for name, value in json.loads(theirs.output).items():
                difference = max(difference, abs(value - classes[name][str(percent)]))
    ratio = seconds / ours.seconds
    print(f"rotdet {ours.seconds:.2f} s, dotadevkit {seconds:.1f} s: {ratio:.0f} times as fast")
    print(f"The largest difference in any class's AP is {difference:.1e}.")
