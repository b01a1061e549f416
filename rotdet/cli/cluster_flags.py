"""Flags that join several hosts into one run."""

import argparse


def add_cluster_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group(
        "several hosts", "Cloud TPU, Slurm and Open MPI need none of these."
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the first host, and a free port")
    about = "how many processes train together; with 1, no cluster is looked for"
    group.add_argument("--hosts", type=int, metavar="N", help=about)
    group.add_argument("--host-index", type=int, metavar="I", help="which this is, from 0")
    about = "the silence after which a host counts as lost (60)"
    group.add_argument("--host-timeout", type=int, default=60, metavar="SECONDS", help=about)
