"""`rotdet reproduce`."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rotdet import buckets
from rotdet.cli.flags import DATA_HELP, add_format, add_set
from rotdet.cli.train import train_with
from rotdet.errors import InputError


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("config", metavar="ROW", help="the name of a published row")
    about = f"{DATA_HELP}. May be repeated"
    command.add_argument("--data", action="append", required=True, help=about)
    command.add_argument("--workdir", required=True, metavar="DIR", help="a folder, or gs://...")
    add_set(command)
    about = "where the files for DOTA's test server go (default: Task1 in the workdir)"
    command.add_argument("--out", type=Path, metavar="DIR", help=about)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    add_format(command)
    command.set_defaults(coordinator=None, hosts=1, host_index=None, host_timeout=60)


def run(arguments: Namespace) -> None:
    from rotdet.inference.detector import Detector
    from rotdet.labels.reading import read_dataset
    from rotdet.reports import reproducing
    from rotdet.settings.loading import asked_in, load_config, published_row

    name, workdir, settings = arguments.config, arguments.workdir, [*arguments.set]
    if arguments.data_format:
        settings.append(f"data.format={arguments.data_format}")
    row, asked = published_row(name), asked_in(load_config(name, settings))
    dataset = read_dataset(arguments.data, asked.values.get("data.format"))
    unlabelled = reproducing.unlabelled_test_images(dataset) if row.data == "dota" else []
    if not unlabelled:
        reproducing.require_something_to_score(asked, dataset)
    elif buckets.is_remote(workdir) and not arguments.out:
        raise InputError("The files for DOTA's test server need a local folder. Give --out DIR.")

    train_with(arguments, settings, arguments.data)
    out = arguments.out or Path(workdir).expanduser() / "Task1"
    result = reproducing.score_row(name, row, Detector.load(workdir), dataset, unlabelled, out)
    print(json.dumps(dataclasses.asdict(result)) if arguments.json else result)
