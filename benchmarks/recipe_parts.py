"""What each part of the default recipe is worth: validation scores with one part changed at a time.

python benchmarks/recipe_parts.py DATA [--set KEY=VALUE]...
"""

import argparse
import tempfile

import jax

import rotdet

CHANGES = {
    "The default": [],
    "No second look": ["model.second_look=0"],
    "No norms on the backbone's features": ["model.feature_norms=false"],
    "Flips and turns to the end": ["augment.plain_finish=0"],
    "Crops of 256 px, with as many pixels in a batch": ["data.crop_size=256", "train.batch_size=2"],
    "AdamW for Muon": ["train.optimiser=adamw", "train.learning_rate=4e-3"],
    "No moving average": ["train.average=0"],
    "KLD without the IoU loss": ["loss.iou_weight=0"],
    "Five deltas for the vector code": ["loss.box_code=deltas"],
    "RetinaNet's anchors, assignment and pyramid": [
        "model.name=retinanet",
        "model.stages=3",
        "model.width=64",
    ],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    shared = [f"data.path={options.data}", "train.validations=1", *options.set]
    print("| Change | AP50 | AP75 | AP50:95 |\n|---|---|---|---|")
    for name, settings in CHANGES.items():
        with tempfile.TemporaryDirectory() as workdir:
            scores = rotdet.train(rotdet.load_config("default", shared + settings), workdir)
        print(f"| {name} |", " | ".join(f"{100 * v:.1f}" for v in scores.values()), "|", flush=True)
        jax.clear_caches()
