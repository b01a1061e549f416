"""Times one image from a new process, and then many, through ONNX and through JAX.

python benchmarks/export_startup.py MODEL IMAGE
"""

import argparse
import functools
import sys
import tempfile

from common import ROTDET, best_time, run

from rotdet import Detector

ONE_IMAGE = "import sys, rotdet; rotdet.Detector.load(sys.argv[1])(sys.argv[2])"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        exported = f"{folder}/model.onnx"
        seconds = run(ROTDET, "export", "--model", options.model, "--out", exported).seconds
        print(f"Export with its check: {seconds:.1f} s")
        for name, model in ("ONNX", exported), ("JAX", options.model):
            script = sys.executable, "-c", ONE_IMAGE, model, options.image
            command = (
                ROTDET,
                "predict",
                "--model",
                model,
                options.image,
                "--out",
                f"{folder}/{name}",
            )
            first = [min(run(*words).seconds for _ in range(4)) for words in (script, command)]
            many, _ = best_time(functools.partial(Detector.load(model), [options.image] * 20))
            print(
                f"{name}: {first[0]:.2f} s for one image in Python, {first[1]:.2f} s with "
                f"`rotdet predict`, and {many / 20 * 1000:.0f} ms for each further image"
            )
