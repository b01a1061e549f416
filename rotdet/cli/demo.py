"""`rotdet demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.cli.evaluate import print_report
from rotdet.console import say
from rotdet.data.synthetic import write_scenes
from rotdet.labels.reading import read_dataset


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--workdir", type=Path, default=Path("runs/demo"), metavar="DIR")


def run(arguments: Namespace) -> None:
    from rotdet.inference.detector import Detector
    from rotdet.inference.scoring import score_model
    from rotdet.settings.loading import load_config
    from rotdet.training.run import train

    workdir = arguments.workdir
    say(f"Generating scenes in {workdir / 'scenes'}.")
    scenes = write_scenes(workdir / "scenes")
    train(load_config("demo", [f"data.path={scenes}"]), workdir, started=arguments.started)
    report = score_model(Detector.load(workdir), read_dataset(scenes), "test", protocol="area")
    print_report(report, "test")
    print(f"See the detections in {workdir / 'predictions.png'}.")
