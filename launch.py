"""Trains from a config file. This is `rotdet train` with settings given as flags.

python launch.py --config configs/retinanet.py --workdir DIR --config.data.path=DATA
"""

import argparse
import sys
import time

from rotdet.cli.main import exit_status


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
    for flag in {word.partition("=")[0] for word in argv if word.startswith("--config.")}:
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    flags = vars(parser.parse_args(argv))

    from rotdet import load_config, train

    name, workdir = flags.pop("config"), flags.pop("workdir")
    settings = [f"{flag.removeprefix('--config.')}={value}" for flag, value in flags.items()]
    train(load_config(name, settings), workdir, started=started)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: launch(sys.argv[1:])))
