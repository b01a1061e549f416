"""`rotdet import`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(command: ArgumentParser) -> None:
    about = "a .pth file of mmrotate's Rotated RetinaNet, R3Det or RTMDet-R; nothing in it is run"
    command.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help=about)
    about = "the .safetensors model file to write"
    command.add_argument("--out", type=Path, required=True, metavar="FILE", help=about)
    about = "mmrotate's config file; by default the config inside the checkpoint"
    command.add_argument("--config", type=Path, metavar="FILE", help=about)
    about = "the names of its classes, in order; by default those inside the checkpoint"
    command.add_argument("--classes", nargs="+", default=(), metavar="NAME", help=about)


def run(arguments: Namespace) -> None:
    from rotdet.importing.converting import import_model

    options = {name: vars(arguments)[name] for name in ("config", "classes")}
    print(import_model(arguments.checkpoint, arguments.out, **options))
