"""`rotdet compare`."""

import itertools
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rotdet.cli.tables import print_table
from rotdet.console import say
from rotdet.errors import InputError
from rotdet.outputs import Outputs


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("runs", nargs="+", metavar="RUN", help="workdirs")
    about = "where to plot the curves (compare.png)"
    command.add_argument("--plot", type=Path, default="compare.png", metavar="FILE", help=about)
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _setting(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_setting, value)) or "-"
    return (
        f"{value:.4g}" if isinstance(value, float) else "-" if value in (None, "") else str(value)
    )


def _score(score: dict[str, Any] | None) -> str:
    if not score:
        return "-"
    spread = "" if score["deviation"] is None else f" +- {100 * score['deviation']:.1f}"
    return f"{100 * score['mean']:.1f}{spread}"


def _names(groups: list[list[str]]) -> list[str]:
    """Each group's first workdir, without the folders that all share."""
    parents = [Path(path).parent.parts for paths in groups for path in paths]
    shared = len(
        list(itertools.takewhile(lambda at: len(set(at)) == 1, zip(*parents, strict=False)))
    )
    return [
        "/".join(Path(first).parts[shared:]) + (f" and {len(rest)} more" if rest else "")
        for first, *rest in groups
    ]


def run(arguments: Namespace) -> None:
    from rotdet.plots.curves import plot_runs
    from rotdet.workdir.comparing import differing_keys, group_runs

    if (plot := arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: give --plot a .png, .svg or .pdf file.")
    groups = group_runs(arguments.runs)
    outputs, keys = Outputs(plot.parent, "compare", [plot.name]), differing_keys(groups)
    names = _names([list(group.metrics) for group in groups])
    if arguments.json:
        described = [
            {"runs": list(g.metrics), "settings": {key: g.settings.get(key) for key in keys}}
            | {"steps": g.steps, "scores": g.scores}
            for g in groups
        ]
        print(json.dumps({"groups": described}))
    else:
        scores = dict.fromkeys(name for group in groups for name in group.scores)
        rows = [("", *names), *((k, *(_setting(g.settings.get(k)) for g in groups)) for k in keys)]
        rows.append(("scored at step", *(_setting(tuple(dict.fromkeys(g.steps))) for g in groups)))
        rows += [(f"validation {s}", *(_score(g.scores.get(s)) for g in groups)) for s in scores]
        print_table(rows)
    if any(group.validation_images != groups[0].validation_images for group in groups):
        say("These runs were validated on different images. To rank them, use `rotdet evaluate`.")
    with outputs.writing(plot.name, drawing=True) as draft:
        curves = {name: [*g.metrics.values()] for name, g in zip(names, groups, strict=True)}
        plot_runs(curves).savefig(draft)
    say(f"The curves are in {plot}.")
