"""Starts a run from a trained model, whose classes may differ."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rotdet.console import say
from rotdet.errors import InputError
from rotdet.training.config import load_config, own_config
from rotdet.training.state import Variables
from rotdet.workdir import Workdir, open_model


def inherit_settings(config: dict[str, Any]) -> None:
    """Gives `config` the detector and loss of its `train.init`, where it asks for no other."""
    source = Workdir.of_model(config["train"]["init"]).read_run().config
    name, theirs = config["model"]["name"], source["model"]["name"]
    if name not in (theirs, load_config().model.name):
        raise InputError(
            f"{config['train']['init']}: holds a {theirs} model, not {name}. Leave out --config."
        )
    usual = own_config(name).to_dict()
    asked = {key: value for key, value in config["model"].items() if value != usual["model"][key]}
    config["model"] = source["model"] | {k: v for k, v in asked.items() if v is not None}
    if config["loss"] == usual["loss"] and not source["loss"]["function"]:
        config["loss"] = source["loss"]


def _carry_classes(
    name: str, fresh: np.ndarray, trained: np.ndarray, ours: Sequence[str], theirs: Sequence[str]
) -> np.ndarray:
    """An output layer with what was learned for each class of the same name."""
    known = {label.casefold(): index for index, label in enumerate(theirs)}
    pairs = [
        (i, known[label.casefold()]) for i, label in enumerate(ours) if label.casefold() in known
    ]
    if "/classes/" in name:  # Each anchor's classes in turn.
        width, width_then = len(ours), len(theirs)
    else:  # A region head's classes, then its background and box.
        width, width_then = fresh.shape[-1], trained.shape[-1]
        pairs += zip(range(len(ours), width), range(len(theirs), width_then), strict=False)
    result, source = fresh.reshape(-1, width).copy(), trained.reshape(-1, width_then)
    if len(result) != len(source):
        return fresh
    for new, old in pairs:
        result[:, new] = source[:, old]
    return result.reshape(fresh.shape)


def transferred(fresh: Mapping[str, np.ndarray], model: str, classes: Sequence[str]) -> Variables:
    """The variables of the trained `model`. Outputs that it lacks keep their `fresh` values."""
    run, weights = open_model(model)
    variables = {}
    for name, start in fresh.items():
        trained = weights.variables.get(name)
        if trained is not None and re.search("/(classes|head)/output/", name):
            trained = _carry_classes(name, start, trained, classes, run.classes)
        if trained is None or trained.shape != start.shape:
            if "/output/" not in name:
                raise InputError(
                    f"{model}: has no {name} that fits this run's network. "
                    "Leave the model's settings as they were when it was trained."
                )
            trained = start
        variables[name] = trained
    known = {label.casefold() for label in run.classes}
    new = ", ".join(label for label in classes if label.casefold() not in known)
    say(f"Starting from {model}." + f" New classes: {new}." * bool(new))
    return variables
