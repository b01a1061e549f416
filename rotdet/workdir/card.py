"""A model card: what a run's model finds, what it learned from, and how far it got."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from rotdet.settings.schema import SHORTHANDS
from rotdet.workdir.run import Run

Rows = Sequence[Mapping[str, Any]]

_FEW_STEPS, _FEW_STEPS_AFTER_INIT = 500, 100
_LOW_AP50 = 0.5
_STEEP_GAIN = 0.25  # The share of the final AP50:95 that came after the validation before.


def doubt(run: Run, rows: Rows) -> str:
    """Why the model of these metrics has probably not converged; empty if nothing suggests so."""
    *earlier, last = [row for row in rows if "validation" in row]
    scores, final = last["validation"], last["validation"]["AP50:95"]
    before = earlier[-1]["validation"]["AP50:95"] if earlier else final
    if last["step"] < (_FEW_STEPS_AFTER_INIT if run.settings.train.init else _FEW_STEPS):
        return f"it has had only {last['step']} steps"
    if final - before > _STEEP_GAIN * final:
        return f"its AP50:95 was still rising fast, from {100 * before:.1f} to {100 * final:.1f}"
    return f"its AP50 is only {100 * scores['AP50']:.1f}" if scores["AP50"] < _LOW_AP50 else ""


def _literal(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$]", r"\\\g<0>", " ".join(text.split()))


def _command(run: Run) -> list[str]:
    """It repeats the run. Paths are cut to their last part, as the card may be published."""
    settings, values = run.settings, run.settings.values()
    given = {k: v for k, v in run.given.items() if k in values or k in SHORTHANDS}
    paths = given.pop("data.path", settings.data.path)
    words = [("--data", PurePath(p).name) for p in ([paths] if isinstance(paths, str) else paths)]
    words.append(("--workdir", "run"))
    if name := given.pop("model.name", None):
        words.append(("--config", name))
    notes = []
    for key, value in sorted(given.items()):
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if key in ("train.init", "model.weights", "data.cache") and not text.startswith("hf:"):
            text = PurePath(text).name
        if key == "loss.function" or (key == "model.assignment" and " " in text):
            notes.append(f"# A config file set {key} to the function {text.split()[0]}.")
        elif key != "loss.name" or not settings.loss.function:
            words.append(("--set", f"{key}={' '.join(text.split())}"))
    return [*notes, *" \\\n    ".join(["rotdet train", *map(shlex.join, words)]).splitlines()]


def model_card(run: Run, rows: Rows) -> str:
    model, last = run.settings.model, [row for row in rows if "validation" in row][-1]
    scores = ", ".join(f"{name} {100 * value:.1f}" for name, value in last["validation"].items())
    reason = doubt(run, rows)
    command = "\n".join(f"    {line}" for line in _command(run))
    return f"""---
library_name: rotdet
pipeline_tag: object-detection
---

# Rotated object detector

- **Classes:** {", ".join(map(_literal, run.classes))}
- **Network:** {model.name} on {model.backbone}, with the loss {_literal(run.settings.loss.name)}
- **Data:** {len(run.trained_images)} training images, labelled as {run.settings.data.format or "?"}
- **Validation:** {scores}, on {len(run.tuned_images)} images at step {last["step"]}
{f"- It has probably not converged: {reason}." if reason else ""}

To predict:

    rotdet predict --model model.safetensors photos --out found --draw

It was trained by:

{command}
"""
