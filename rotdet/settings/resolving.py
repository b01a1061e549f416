"""Settles every setting of a run, once."""

from collections.abc import Callable, Sequence
from typing import Any

from rotdet.data.records import Sample
from rotdet.detectors.loss_types import LOSSES, SHARED
from rotdet.detectors.network import ASSIGNMENTS, DetectorType
from rotdet.detectors.own_loss import loss_type
from rotdet.detectors.table import DETECTORS
from rotdet.errors import InputError, unknown
from rotdet.images.tiling import Sizing
from rotdet.labels.upright import marked_upright
from rotdet.losses.common import choose
from rotdet.models.backbones import SIZES
from rotdet.settings import choices
from rotdet.settings.asked import Asked, without_code
from rotdet.settings.choices import Values
from rotdet.settings.hardware import Hardware
from rotdet.settings.schema import OPTIONS, Settings, class_thresholds, own_options, section
from rotdet.settings.statistics import LabelStatistics, likely_shapes

# What it means to leave out the settings that have neither a default nor a chosen value.
UNSET: Values = {
    "data.format": "",
    "data.train_split": "",
    "data.cache": "",
    "train.init": "",
    "train.checkpoint_every": 0,
}


def resolve(
    asked: Asked, samples: Sequence[Sample], hardware: Hardware, initial: Settings | None = None
) -> tuple[Settings, Sizing]:
    """The settings of a new run on `samples`, and the scale of its images. It reads no file.

    Each value comes from the last of these layers that has one, or else from `choices`.
    """
    layers = [asked.presets, _inherited(asked, initial), asked.file, asked.user]
    values = dict(UNSET)
    for layer in layers:
        values |= _with_size_as_backbone(layer)
    detector = choose("model.name", values["model.name"], DETECTORS)
    options = _loss(layers) | _detector_options(values, asked.given, detector)
    values = {key: value for key, value in values.items() if key in OPTIONS} | options

    if values["data.angles"] == "learn":
        samples = likely_shapes([marked_upright(sample) for sample in samples])
    choices.choose_backbone(values, hardware)
    sizing = choices.choose_scale(values, samples, detector, hardware)
    labels = LabelStatistics.of(samples, sizing)
    choices.choose_crops(values, labels, sizing, detector, hardware.platform == "cpu")
    if values["data.angles"] == "learn":
        choices.choose_for_learnt_angles(values, asked.given)
    if values.get("model.heading"):
        choices.choose_for_heading(values, asked.given, samples)
    choices.choose_head(values, labels, detector)
    choices.choose_rates(values, choices.choose_length(values, labels, hardware))
    settings = Settings.of(without_code(values))
    _check_together(settings, asked)
    return settings, sizing


def _with_size_as_backbone(layer: Values) -> Values:
    if "model.size" not in layer:
        return layer
    if "model.backbone" in layer:
        raise InputError("model.size and model.backbone are both set. Keep one of them.")
    return layer | {"model.backbone": choose("model.size", layer["model.size"], SIZES)}


def _inherited(asked: Asked, initial: Settings | None) -> Values:
    """The detector and the loss of the model that the run starts from."""
    if initial is None:
        return {}
    given, theirs = asked.given, initial.values()
    if given.get("model.name", initial.model.name) != initial.model.name:
        raise InputError(
            f"{given['train.init']}: holds a {initial.model.name} model, not "
            f"{given['model.name']}. Leave out --config."
        )
    # The precision belongs to the device, and a function is not in the workdir.
    lost = {"model.dtype", "loss.function"}
    if initial.model.assignment not in ASSIGNMENTS:
        lost.add("model.assignment")
    # A value goes with the one that it is named after, as first_loss_weight does with first_loss.
    changed = tuple(f"{key}_" for key in given if given[key] != theirs.get(key))
    values = {f"loss.{key}": initial.loss.options.get(key, o.default) for key, o in SHARED.items()}
    names = [given[key] for key in ("loss.name", "loss.function") if key in given]
    same_loss = not initial.loss.function and all(name == initial.loss.name for name in names)
    for key in theirs.keys() - lost:
        wanted = key.startswith("model.") or (same_loss and key.startswith("loss."))
        if wanted and not key.startswith(changed):
            values[key] = theirs[key]
    return values


def _named_loss(layer: Values) -> str | Callable[..., Any] | None:
    if "loss.function" in layer and layer.get("loss.name", "kld") != "kld":
        raise InputError("loss.name and loss.function are both set. Keep one of them.")
    return layer.get("loss.function") or layer.get("loss.name")


def _loss(layers: list[Values]) -> Values:
    """The loss that is named last. Options set for an earlier one are kept only where they fit."""
    named = {index: loss for index, layer in enumerate(layers) if (loss := _named_loss(layer))}
    loss, kind = named[max(named)], loss_type(named[max(named)])
    others = [*LOSSES.values(), *(loss_type(one) for one in named.values() if callable(one))]
    foreign = {key for other in others for key in other.options} - kind.options.keys()
    options: Values = {}
    weight = kind.weight
    for index, layer in enumerate(layers):
        weight = layer.get("loss.weight", weight)
        outdated = foreign if index < max(*named, 2) else ()  # The first two are nobody's wish.
        options |= {k: v for k, v in own_options(layer, "loss").items() if k not in outdated}
    name = getattr(getattr(loss, "func", loss), "__name__", "function") if callable(loss) else loss
    values = {"name": name, "function": loss if callable(loss) else "", "weight": weight}
    for key in options.keys() - kind.options.keys() - foreign:
        raise unknown("config key", f"loss.{key}", (f"loss.{k}" for k in (*values, *kind.options)))
    return {f"loss.{key}": value for key, value in (values | kind.checked(name, options)).items()}


def _detector_options(values: Values, given: Values, detector: DetectorType) -> Values:
    known = {f"model.{key}": option for key, option in detector.options.items()}
    for key in own_options(given, "model").keys() - detector.options.keys():
        keys = [f"model.{name}" for name in section(OPTIONS | known, "model")]
        raise unknown(f"setting of {values['model.name']}", f"model.{key}", keys)
    return {
        key: option.checked(key, values.get(key, option.default))
        for key, option in known.items()
        if key in values or option.default is not None
    }


def _check_together(settings: Settings, asked: Asked) -> None:
    """What no single value shows."""
    model, zoom, profile = settings.model, settings.augment.zoom, settings.train.profile
    if not callable(asked.given.get("model.assignment")):
        choose("model.assignment", model.assignment, ASSIGNMENTS)
    if model.min_level > min(model.max_level, model.stages + 1):
        raise InputError("model.min_level must be at most model.max_level, and model.stages + 1.")
    if not model.anchor_ratios:
        raise InputError("model.anchor_ratios is empty; give at least one, such as 0.5,1,2.")
    class_thresholds(model.class_nms)
    if settings.data.angles == "learn":
        _check_for_learnt_angles(settings)
    if (data := settings.data).short_side and data.resize != "fit":
        raise InputError("data.short_side stretches whole images. Set data.resize=fit, or it to 0.")
    if data.short_side > data.image_size:
        raise InputError(
            f"data.short_side is {data.short_side}, more than the long side, data.image_size, of "
            f"{data.image_size}. Lower it too, or set it to 0 to keep the images' proportions."
        )
    if 0 < data.tile_size < 128:
        raise InputError(f"data.tile_size is {data.tile_size}; give at least 128, or 0.")
    if len(zoom) != 2 or zoom[0] > zoom[1]:
        raise InputError(f"augment.zoom is {zoom}; give a range such as 0.8,1.25.")
    if len(settings.data.bands) not in (0, 1, 3):
        raise InputError(f"data.bands is {settings.data.bands}; give one band or three.")
    if profile and (len(profile) != 2 or profile[0] > profile[1]):
        raise InputError(
            f"train.profile is {profile}; give a first and a last step, such as 20,25."
        )


def _check_for_learnt_angles(settings: Settings) -> None:
    model, augment = settings.model, settings.augment
    if model.name != "anchor_free":
        raise InputError(
            f"data.angles=learn is for the default detector, not {model.name}. Leave out --config, "
            "or make rotated labels with the default first: see `rotdet convert --rotate-with`."
        )
    if model.options["heading"]:
        raise InputError(
            "model.heading needs labels with a front, and data.angles=learn is for upright ones, "
            "which have none. Set only one of them."
        )
    on_axes = augment.rotate_step and augment.rotate_step % 90 == 0
    if on_axes or not (augment.rotate_probability and augment.rotate_degrees):
        raise InputError(
            "data.angles=learn finds the angles by turning images off their axes. Leave out "
            "augment.rotate_probability, augment.rotate_degrees and augment.rotate_step."
        )
