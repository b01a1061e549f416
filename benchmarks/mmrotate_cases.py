"""The models that mmrotate_parity.py has mmrotate train. Both sides read this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

CROP, VIEW = 160, 256  # The sides of training's images, and of prediction's.
SEEDED_VIEW = 128


class Case(NamedTuple):
    config: str  # One of mmrotate's. A name that starts with "0.3" is run by that version.
    convention: str = "le90"
    width: int = 64  # Of the neck and the head, on ResNet-18; or 0 for the config's own network.
    coder: Mapping[str, Any] = {}
    colours: Mapping[str, Any] = {}
    losses: bool = False  # Whether training is compared too.
    steps: int = 30
    rate: float = 1e-3


_LONG_EDGE = {"edge_swap": True, "proj_xy": True}
_OWN_COLOURS = {"mean": [90.0, 95.0, 80.0], "std": [40.0, 45.0, 50.0]}
_RETINANET_0 = "rotated_retinanet/rotated_retinanet_{}_r50_fpn_1x_dota_{}.py"
_RETINANET_1 = "rotated_retinanet/rotated-retinanet-{}-{}_r50_fpn_1x_dota.py"
_KLD = "kld/rotated-retinanet-rbox-le90_r50_fpn_kld-stable_1x_dota.py"
_RTMDET = "rotated_rtmdet/rotated_rtmdet_{}-3x-dota.py"
_WHOLE: dict[str, Any] = {"width": 0, "steps": 16, "rate": 1e-4}

CASES = {
    "0.3-retinanet-oc": Case(_RETINANET_0.format("hbb", "oc"), "oc"),
    "0.3-retinanet-le90": Case(_RETINANET_0.format("obb", "le90"), colours=_OWN_COLOURS),
    "0.3-retinanet-le135": Case(_RETINANET_0.format("obb", "le135"), "le135"),
    "0.3-r3det-oc": Case("r3det/r3det_r50_fpn_1x_dota_oc.py", "oc", **_WHOLE),
    "0.3-r3det-le90": Case("kld/r3det_tiny_kld_r50_fpn_1x_dota_oc.py"),
    "0.3-r3det-le135": Case("r3det/r3det_refine_r50_fpn_1x_dota_oc.py", "le135", coder=_LONG_EDGE),
    "1.x-retinanet-oc": Case(_RETINANET_1.format("hbox", "oc"), "oc"),
    "1.x-retinanet-le90": Case(_KLD, losses=True, **_WHOLE),
    "1.x-retinanet-le135": Case(_RETINANET_1.format("rbox", "le135"), "le135"),
    "1.x-r3det-oc": Case("r3det/r3det-refine-oc_r50_fpn_1x_dota.py", "oc"),
    "1.x-r3det-le90": Case("r3det/r3det-oc_r50_fpn_1x_dota.py", coder=_LONG_EDGE),
    "1.x-r3det-le135": Case("r3det/r3det-tiny-oc_r50_fpn_1x_dota.py", "le135"),
    "1.x-rtmdet-tiny": Case(_RTMDET.format("tiny"), width=0, losses=True, steps=40),
    "1.x-rtmdet-s": Case(_RTMDET.format("s"), width=0),
    "1.x-rtmdet-m": Case(_RTMDET.format("m"), width=0, steps=16),
    "1.x-rtmdet-l": Case(_RTMDET.format("l"), width=0, steps=16),
    # For the tests: their weights are seeded, not trained.
    "seeded-0.3-retinanet": Case(
        _RETINANET_0.format("obb", "le135"), "le135", 8, colours=_OWN_COLOURS | {"to_rgb": False}
    ),
    "seeded-1.x-r3det": Case("r3det/r3det-refine-oc_r50_fpn_1x_dota.py", "le90", 8, _LONG_EDGE),
    "seeded-1.x-rtmdet": Case(_RTMDET.format("tiny"), width=8, losses=True),
}
