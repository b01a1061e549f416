"""Trains from a config file. Start the same command on every host of a pod.

python launch.py --config configs/retinanet.py --workdir DIR --config.data.path=DATA
"""

import argparse
import sys
import time

from rotdet.cli.cluster_flags import add_cluster_flags
from rotdet.cli.main import exit_status
from rotdet.cli.train import train_with


def launch(argv: list[str]) -> None:
    started = time.monotonic()
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Any setting can be given as --config.KEY=VALUE, such as --config.loss.name=gwd.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", default="default", metavar="NAME_OR_FILE")
    parser.add_argument("--workdir", required=True, metavar="DIR")
    add_cluster_flags(parser)
    keys = {word.partition("=")[0] for word in argv if word.startswith("--config.")}
    for flag in keys:
        parser.add_argument(flag, dest=flag, action="append", help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv, argparse.Namespace(started=started))
    values = {flag.removeprefix("--config."): getattr(arguments, flag) for flag in sorted(keys)}
    data = values.pop("data.path", None)  # The one setting that may be repeated.
    train_with(arguments, [f"{key}={given[-1]}" for key, given in values.items()], data)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: launch(sys.argv[1:])))
