"""Checks how the rate follows the batch: validation at four times the batch, on equal images.

python benchmarks/larger_batches.py DATA [--seeds N] [--set KEY=VALUE]...
"""

import argparse
import tempfile

import numpy as np

import rotdet

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    shared = [f"data.path={options.data}", "train.validations=1", *options.set]
    usual = rotdet.build_detector(rotdet.load_config("default", shared)).settings.train
    larger = f"train.batch_size={4 * usual.batch_size}"
    changes = {
        "Usual | Usual": [],
        "4 times | 2 times, as chosen": [larger],
        "4 times | Usual": [larger, f"train.learning_rate={usual.learning_rate}"],
        "4 times | 4 times": [larger, f"train.learning_rate={4 * usual.learning_rate}"],
    }
    print("| Batch | Rate | AP50 | AP75 | AP50:95 |\n|---|---|---|---|---|")
    for name, settings in changes.items():
        scores = []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as workdir:
                config = rotdet.load_config("default", [*shared, *settings, f"seed={seed}"])
                scores.append(list(rotdet.train(config, workdir).values()))
        print(
            f"| {name} |", " | ".join(f"{100 * v:.1f}" for v in np.mean(scores, 0)), "|", flush=True
        )
