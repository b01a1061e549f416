"""Opens workdirs of earlier formats. No other code knows of them.

The tables hold the values of their time, and must not follow later changes of a default.
"""

from collections.abc import Collection, Mapping
from typing import Any

from rotdet.data.records import Dataset, Sample
from rotdet.settings.schema import SHORTHANDS, flattened, nested

_FIRST_WITH_DESCRIBED_WEIGHTS = 3
_FIRST_WITH_FRONTS = 5
# The values with which earlier runs behave as they did: for all, and by model.name.
_ADDED_IN_4: dict[str, Any] = {
    "data.short_side": 0,
    "data.tile_size": 0,
    "data.skip_empty": False,
    "data.learn_ignored": False,
    "augment.keep_upright": "",
    "augment.shrink_turned": False,
    "model.pyramid": "nearest_sum",
    "model.force_matches": True,
    "model.class_nms": "",
    "train.widest_muon": 128,
    "train.clip_each": False,
    "train.normalise": "batch",
    "train.sum_boxes": False,
}
_ADDED_TO_DETECTORS_IN_4: dict[str, dict[str, Any]] = {
    "anchor_free": {
        "model.feature_norms": False,
        "model.shared_tower": False,
        "model.second_look": 0,
    },
    "r3det": {"model.refinement": "convolved", "model.joint_boxes": False},
}
_ADDED_IN_5: dict[str, Any] = {
    "data.angles": "given",
    "model.mean_colour": [],
    "model.anchor_offset": 0.5,
    "model.anchor_convention": "",
}
_ADDED_TO_DETECTORS_IN_5: dict[str, dict[str, Any]] = {
    "anchor_free": {"model.heading": False},
    "retinanet": {"model.exact_border": False},
    "r3det": {
        "model.exact_border": False,
        "model.refined_convention": "",
        "model.refinement_depth": 0,
    },
}
_ADDED = {4: (_ADDED_IN_4, _ADDED_TO_DETECTORS_IN_4), 5: (_ADDED_IN_5, _ADDED_TO_DETECTORS_IN_5)}
_ADDED_IN_2 = {
    "augment.overhang": 0.0,
    "augment.plain_finish": 0.0,
    "model.stages": 4,
    "loss.iou_weight": 0.0,
    "train.accumulate": 1,
    "train.average": 0.0,
    "train.profile": [],
}
# Formats 1 and 2 saved the whole config. What differs from these is what the user had set.
_RETINANET = _ADDED_IN_2 | flattened(
    {
        "seed": 0,
        "data": dict(resize="auto", scale=1, bands=[], balance=False)
        | dict(validation_fraction=0.1, validation_megapixels=32),
        "augment": dict(flip="both", rotate_probability=0.5, rotate_degrees=180, rotate_step=0)
        | dict(grey_probability=0, keep_colour="", zoom=[0.8, 1.25], brightness=0.2),
        "model": dict(backbone="resnet50", min_level=3, anchor_scales=3, anchor_angles=[])
        | dict(nms_iou=0.1),
        "loss": dict(name="kld", square_weight=0, box_code="deltas"),
        "train": dict(optimiser="muon", rate_per_image=False, momentum=0.9, weight_decay=0.05)
        | dict(clip_norm=10, warmup=0.05, schedule="cosine"),
    }
)
_VECTORS = {"loss.box_code": "vectors", "loss.square_weight": 1}
_DEFAULT_IN_1 = _RETINANET | _VECTORS | {"model.name": "retinanet", "model.backbone": "resnet18"}
_DEFAULT_IN_2 = (_RETINANET | _VECTORS) | flattened(
    {
        "data": dict(balance=None),
        "augment": dict(overhang=0.3, plain_finish=0.3, flip=None, rotate_degrees=None),
        "model": dict(name="anchor_free", nms_iou=0.3)
        | dict.fromkeys(("backbone", "stages", "min_level", "anchor_scales")),
        "loss": dict(iou_weight=1),
        "train": dict(average=0.03),
    }
)
# They saved None for a loss's default weight and options, and also options that had no effect.
_EXTRAS = dict(box_code="deltas", square_weight=0.0, iou_weight=0.0)
_LOSSES: dict[str, dict[str, Any]] = {
    "smooth_l1": dict(weight=1.0, beta=1 / 9, convention="oc"),
    "iou_smooth_l1": dict(weight=1.0, beta=1 / 9, convention="oc", form="exp"),
    "modulated": dict(weight=1.0, beta=1 / 9),
    "smooth_l1_quad": dict(weight=1.0, beta=1 / 9),
    "modulated_quad": dict(weight=1.0, beta=1 / 9),
    "ril": dict(weight=0.01, beta=1 / 9),
    "csl": dict(weight=1.0, bins=18, window="gaussian", radius=1.0, angle_weight=2.0),
    "dcl": dict(weight=1.0, bins=256, code="binary", angle_aware=False, angle_weight=0.5),
    "gwd": dict(weight=2.0, f="sqrt", tau=2.0, **_EXTRAS),
    "kld": dict(weight=5.5, direction="target_prediction", f="log1p", tau=1.0, **_EXTRAS),
    "probiou": dict(weight=2.0, **_EXTRAS),
    "kfiou": dict(weight=5.0, form="linear", **_EXTRAS),
    "iou": dict(weight=2.0, form="linear", box_code="deltas"),
}
_OFF = dict.fromkeys(("data.format", "data.train_split", "data.cache", "train.init"), "")
_OFF_NUMBERS = dict.fromkeys(("train.steps", "train.minutes", "train.checkpoint_every"), 0)


def _without_none(config: dict[str, Any]) -> dict[str, Any]:
    values = _ADDED_IN_2 | flattened(config)
    return {key: value for key, value in values.items() if value is not None}


def _loss(loss: dict[str, Any]) -> dict[str, Any]:
    if function := loss.get("function"):  # The extra terms were never added to a user's loss.
        own = {"weight": loss.get("weight", 1.0), "box_code": loss["box_code"]}
        return {"name": function.split()[0], "function": function, **_EXTRAS, **own}
    values = {key: loss.get(key, default) for key, default in _LOSSES[loss["name"]].items()}
    return {"name": loss["name"], "function": "", **values}


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    values = (
        _OFF | _OFF_NUMBERS | {"model.dtype": "float32", "data.workers": -1} | _without_none(config)
    )
    settings = nested({key: value for key, value in values.items() if key not in SHORTHANDS})
    model, settings["loss"] = settings["model"], _loss(settings["loss"])
    model["assignment"] = "dynamic" if model["name"] == "anchor_free" else "overlap"
    if model["name"] == "r3det":
        first = dict(_LOSSES[model["first_loss"]] if model.get("first_loss") else {"weight": 0.0})
        model.setdefault("first_loss", "")
        model.setdefault("first_loss_weight", first["weight"])
        model["first_loss_options"] = {k: v for k, v in first.items() if k != "weight"}
    return settings


def _in_format_3(record: dict[str, Any], version: int) -> dict[str, Any]:
    asked, presets = _without_none(record["requested"]), _RETINANET
    if asked["model.name"] == "anchor_free":
        presets = _DEFAULT_IN_2
    elif version == 1 and _VECTORS.items() <= asked.items():
        presets = _DEFAULT_IN_1
    return record | {
        "settings": _settings(record["config"]),
        "given": {key: value for key, value in asked.items() if value != presets.get(key)},
        "trained_images": [],
        "tuned_images": record["validated_on"],
        "first_format": version,
    }


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The record of a run, in today's format."""
    if (version := record["format_version"]) < 3:
        record = _in_format_3(record, version)
    for added_in, (to_all, to_detectors) in _ADDED.items():
        if version < added_in:
            values = flattened(record["settings"])
            added = to_all | to_detectors.get(values["model.name"], {})
            record = record | {"settings": nested(added | values)}
    return record


def has_an_earlier_recipe(
    first_format: int, given: Mapping[str, Any], config_file: Mapping[str, Any]
) -> bool:
    """Whether a run began as a published row before format 4, and is now resumed as one."""
    was_a_row = first_format < 4 and given.get("train.rate_per_image")
    return bool(was_a_row and config_file.get("train.base_batch"))


def upgraded_position(record: dict[str, Any], checksum: int) -> dict[str, Any]:
    """The checkpoints of format 1 have no checksum, so any will do."""
    return {"checksum": checksum} | record


def may_have_bare_weights(first_format: int) -> bool:
    """Whether a run may hold weights that only its run.json describes."""
    return first_format < _FIRST_WITH_DESCRIBED_WEIGHTS


def may_have_other_first_corners(first_format: int) -> bool:
    """Whether the same label files may have given the run corners in another order."""
    return first_format < _FIRST_WITH_FRONTS


def same_function(saved: str, today: str) -> bool:
    """Earlier names lack the last digest, and all that had no name were called "function"."""
    return saved == "function" or f"{today} ".startswith(f"{saved} ")


def tuned_on(dataset: Dataset, tuned_images: Collection[str]) -> set[Sample]:
    """Formats 1 and 2 knew a validation image by its name and its size."""
    known = {image for image in tuned_images if ":" in image}
    samples = dataset.samples if known else []
    return {s for s in samples if s.image and f"{s.name}:{s.image.stat().st_size}" in known}


def trained_on(
    dataset: Dataset, tuned_images: Collection[str], split: str, held_out: Collection[str]
) -> set[Sample]:
    """They did not list their training images, but data with their validation images has them."""
    known, held = dataset.lists | dataset.splits, set(held_out)
    samples = known.get(split) or known.get(dataset.training_split or "", [])
    return {s for s in samples if s.name not in held} if tuned_on(dataset, tuned_images) else set()
