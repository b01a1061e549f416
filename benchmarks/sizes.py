"""Trains each `model.size` for the same steps on the same crops, and scores the test split.

python benchmarks/sizes.py DATA [--only SIZE...] [--set KEY=VALUE]...
"""

import argparse
import tempfile

import rotdet
from rotdet.models.backbones import SIZES

SHARED = [
    *("data.image_size=512", "data.crop_size=192", "train.batch_size=8", "train.steps=1500"),
    "train.validations=1",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--only", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    print("| Size | Precision | AP50 | AP75 | AP50:95 |\n|---|---|---|---|---|")
    for size in options.only:
        settings = [f"data.path={options.data}", f"model.size={size}", *SHARED, *options.set]
        with tempfile.TemporaryDirectory() as workdir:
            rotdet.train(rotdet.load_config("default", settings), workdir)
            dtype = rotdet.Detector.load(workdir).run.settings.model.dtype
            scores = rotdet.evaluate(options.data, model=workdir).scores
        cells = (f"{100 * scores[key]:.1f}" for key in ("50", "75", "50:95"))
        print(f"| `{size}` | {dtype} | {' | '.join(cells)} |", flush=True)
