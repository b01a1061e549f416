"""`rotdet train`."""

from argparse import ArgumentParser, Namespace

from rotdet.cli import process
from rotdet.cli.cluster_flags import add_cluster_flags
from rotdet.cli.flags import DATA_HELP, add_format, add_set


def train_with(arguments: Namespace, overrides: list[str], data: list[str] | None) -> None:
    """Trains in `arguments.workdir`, as one host of a cluster if there is one."""
    process.reuse_freed_memory()
    process.quieten_libraries()

    from rotdet.settings.loading import load_config, set_data

    config = load_config(arguments.config, overrides)
    if data:
        set_data(config, data)

    from rotdet.training import hosts  # Slow to import, so a mistyped key is refused first.
    from rotdet.training.run import train

    cluster = arguments.coordinator, arguments.hosts, arguments.host_index, arguments.host_timeout
    with hosts.joined(*cluster):
        train(config, arguments.workdir, started=arguments.started)


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--data", action="append", help=f"{DATA_HELP}. May be repeated")
    command.add_argument("--workdir", required=True, metavar="DIR", help="a folder, or gs://...")
    command.add_argument("--init", metavar="MODEL", help="start from this trained model")
    command.add_argument("--config", default="default", metavar="NAME_OR_FILE")
    command.add_argument(
        "--minutes", type=float, metavar="M", help="fit the whole run into this time"
    )
    add_set(command)
    add_format(command)
    add_cluster_flags(command)


def run(arguments: Namespace) -> None:
    flags = {
        "data.format": arguments.data_format,
        "train.minutes": arguments.minutes,
        "train.init": arguments.init,
    }
    settings = [f"{key}={value}" for key, value in flags.items() if value is not None]
    train_with(arguments, [*arguments.set, *settings], arguments.data)
