"""Augmented 1,024 px crops a second from prepared data, and how long training waits for them.

python benchmarks/input_pipeline.py DATA [--set KEY=VALUE]...

DATA needs images of over 1,024 px. The settings change the network that is trained.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import rotdet
from rotdet.cli.process import reuse_freed_memory
from rotdet.training import feeding, planning
from rotdet.training.config import checked_settings
from rotdet.training.schedule import Clock

SETTINGS = ["data.resize=tile", "data.image_size=1024", "data.crop_size=1024", "train.steps=12"]
SETTINGS += ["model.backbone=resnet18", "train.log_every=1", "train.validations=1"]
BATCHES = 150


def crops_per_core_second(settings: dict) -> float:
    dataset = rotdet.read_dataset(settings["data"]["path"])
    run = planning.plan_run(settings, dataset)
    samples, clock = planning.split_data(run, dataset).train, Clock(None, None, 0)
    batches = feeding.device_batches(run, samples, settings["data"], 1, clock)
    next(batches)
    start = time.process_time()  # Of all threads together.
    count = sum(1 for _ in itertools.islice(batches, BATCHES)) * run.config["train"]["batch_size"]
    return count / (time.process_time() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    reuse_freed_memory()
    config = rotdet.load_config("retinanet", [f"data.path={options.data}", *SETTINGS, *options.set])
    print(
        f"{crops_per_core_second(checked_settings(config)):.0f} crops a second per core", flush=True
    )
    with tempfile.TemporaryDirectory() as workdir:
        rotdet.train(config, workdir)
        lines = Path(workdir, "metrics.jsonl").read_text().splitlines()
    waits = [row["input_wait"] for row in map(json.loads, lines[2:-1])]
    print(f"Training waited for input {sum(waits) / len(waits):.2%} of its time")
