"""Starts a run from a trained model, whose classes may differ."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from rotdet.console import say
from rotdet.data.records import class_key
from rotdet.errors import InputError
from rotdet.training.state import Variables
from rotdet.workdir import open_model


def _carry_classes(
    name: str, fresh: np.ndarray, trained: np.ndarray, ours: Sequence[str], theirs: Sequence[str]
) -> np.ndarray:
    """An output layer with what was learned for each class of the same name."""
    known = {class_key(label): index for index, label in enumerate(theirs)}
    pairs = [
        (i, known[class_key(label)]) for i, label in enumerate(ours) if class_key(label) in known
    ]
    if "/classes/" in name:  # Each anchor's classes in turn.
        width, width_then = len(ours), len(theirs)
    else:  # The classes come first, then any background, and the box.
        width, width_then = fresh.shape[-1], trained.shape[-1]
        pairs += zip(range(len(ours), width), range(len(theirs), width_then), strict=False)
    result, source = fresh.reshape(-1, width).copy(), trained.reshape(-1, width_then)
    if len(result) != len(source):
        return fresh
    for new, old in pairs:
        result[:, new] = source[:, old]
    return result.reshape(fresh.shape)


def transferred(fresh: Mapping[str, np.ndarray], model: str, classes: Sequence[str]) -> Variables:
    """The variables of the trained `model`. Outputs, or a heading, that it lacks stay `fresh`."""
    run, weights = open_model(model)
    variables = {}
    for name, start in fresh.items():
        trained = weights.variables.get(name)
        if trained is not None and re.search("/(classes|head|second_look)/output/", name):
            trained = _carry_classes(name, start, trained, classes, run.classes)
        if trained is None or trained.shape != start.shape:
            if not re.search("/(output|close_look)/", name):
                raise InputError(
                    f"{model}: has no {name} that fits this run's network. "
                    "Leave the model's settings as they were when it was trained."
                )
            trained = start
        variables[name] = trained
    known = {class_key(label) for label in run.classes}
    new = ", ".join(label for label in classes if class_key(label) not in known)
    say(f"Starting from {model}." + (f" New classes: {new}." if new else ""))
    return variables
