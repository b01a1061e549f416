"""`rotdet train`."""

from argparse import Namespace

from ml_collections import ConfigDict

from rotdet.cli import process
from rotdet.training.config import load_config


def train_with(config: ConfigDict, arguments: Namespace) -> None:
    """Trains in `arguments.workdir`, as one host of a cluster if there is one."""
    process.reuse_freed_memory()
    process.quieten_libraries()

    from rotdet.training import hosts  # Slow to import, so a mistyped key is refused first.
    from rotdet.training.run import train

    cluster = arguments.coordinator, arguments.hosts, arguments.host_index, arguments.host_timeout
    with hosts.joined(*cluster):
        train(config, arguments.workdir, started=arguments.started)


def run(arguments: Namespace) -> None:
    flags = {
        "data.path": arguments.data,
        "data.format": arguments.data_format,
        "train.minutes": arguments.minutes,
        "train.init": arguments.init,
    }
    settings = [f"{key}={value}" for key, value in flags.items() if value is not None]
    train_with(load_config(arguments.config, [*arguments.set, *settings]), arguments)
