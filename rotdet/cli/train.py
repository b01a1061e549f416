"""`rotdet train`."""

from argparse import Namespace

from rotdet.training.config import load_config


def run(arguments: Namespace) -> None:
    flags = {
        "data.path": arguments.data,
        "data.format": arguments.data_format,
        "train.minutes": arguments.minutes,
    }
    settings = [f"{key}={value}" for key, value in flags.items() if value is not None]
    config = load_config(arguments.config, [*arguments.set, *settings])

    from rotdet.training.run import train  # Slow to import, so a mistyped key is refused first.

    train(config, arguments.workdir, started=arguments.started)
