"""Saves sheets of close views: of mistakes, and of labels to check."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rotdet.console import say
from rotdet.data.records import Sample
from rotdet.evaluation.mistakes import worst_mistakes
from rotdet.evaluation.protocols import Report
from rotdet.evaluation.suspects import Suspect, suspects_csv
from rotdet.images.pixels import Levels
from rotdet.outputs import Outputs

_PER_SHEET = 24
_MISTAKE_SHEETS = "misses.jpg", "false_alarms.jpg"
_SUSPECT_SHEETS = tuple(f"suspects_{page}.jpg" for page in range(1, 5))
_SUSPECT_TABLE = "suspects.csv"


def mistake_outputs(folder: Path) -> Outputs:
    return Outputs(folder, "evaluate", _MISTAKE_SHEETS)


def suspect_outputs(folder: Path) -> Outputs:
    return Outputs(folder, "evaluate", [_SUSPECT_TABLE, *_SUSPECT_SHEETS])


def _draw_sheet(out: Outputs, name: str, pictures: Sequence[Any]) -> list[Path]:
    from rotdet.plots.drawing import contact_sheet

    if not pictures:
        out.remove(name)
        return []
    out.draw(name, contact_sheet(pictures))
    return [out.folder / name]


def draw_mistakes(report: Report, levels: Mapping[Sample, Levels], folder: Path) -> list[Path]:
    from rotdet.plots.drawing import draw_mistake

    out, worst, written = mistake_outputs(folder), worst_mistakes(report, _PER_SHEET), []
    say(
        f"At IoU 0.5 and a cut-off of {report.cut_off:.3g}, misses: {worst.total_misses}, "
        f"false alarms: {worst.total_false_alarms}."
    )
    for name, mistakes in zip(_MISTAKE_SHEETS, (worst.misses, worst.false_alarms), strict=True):
        pictures = [draw_mistake(m, levels[m.sample]) for m in mistakes if m.sample.image]
        written += _draw_sheet(out, name, pictures)
        if mistakes:
            missing = ", as their images are missing"
            say(f"Drew {len(pictures)} in {folder / name}{'' if pictures else missing}.")
    return written


def write_suspects(
    suspects: Sequence[Suspect], levels: Mapping[Sample, Levels], folder: Path
) -> list[Path]:
    from rotdet.plots.drawing import draw_suspect

    out, written = suspect_outputs(folder), [folder / _SUSPECT_TABLE]
    out.write(_SUSPECT_TABLE, suspects_csv(suspects))
    ranked = [(suspect, rank) for rank, suspect in enumerate(suspects, 1) if suspect.sample.image]
    for page, name in enumerate(_SUSPECT_SHEETS):
        shown = ranked[page * _PER_SHEET :][:_PER_SHEET]
        pictures = [draw_suspect(s, rank, levels[s.sample]) for s, rank in shown]
        written += _draw_sheet(out, name, pictures)
    beside = ", with pictures beside it" if ranked else ""
    say(f"Listed {len(suspects)} labels to check in {written[0]}{beside}.")
    return written
