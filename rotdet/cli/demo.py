"""`rotdet demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet.console import say
from rotdet.data.synthetic import write_scenes


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--workdir", type=Path, default=Path("runs/demo"), metavar="DIR")


def run(arguments: Namespace) -> None:
    from rotdet.reports.evaluating import evaluate
    from rotdet.settings.loading import load_config
    from rotdet.training.run import train

    workdir = arguments.workdir
    say(f"Generating scenes in {workdir / 'scenes'}.")
    scenes = write_scenes(workdir / "scenes")
    train(load_config("demo", [f"data.path={scenes}"]), workdir, started=arguments.started)
    print(evaluate(scenes, workdir, split="test", protocol="area"))
    print(f"See the detections in {workdir / 'predictions.png'}.")
