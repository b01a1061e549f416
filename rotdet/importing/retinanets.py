"""mmrotate's Rotated RetinaNet and R3Det, as its versions 0.x and 1.x describe them."""

import functools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from rotdet.errors import InputError
from rotdet.importing.config_text import Section
from rotdet.importing.weights import Source, Translation
from rotdet.models import resnet
from rotdet.options import Option

_COUNT, _POSITIVE = Option(int, low=1, high=4096), Option(float, low=1e-6)
_CONVENTIONS = "oc", "le90", "le135"
_FIRST_HEADS = "RetinaHead", "RotatedRetinaHead", "KFIoURRetinaHead", "R3Head"
_LATER_HEADS = "RotatedRetinaRefineHead", "KFIoURRetinaRefineHead", "R3RefineHead"
_CODERS = {"DeltaXYWHAOBBoxCoder": "angle_range", "DeltaXYWHTRBBoxCoder": "angle_version"}
_REFINEMENT = {"tall": "conv_5_1", "wide": "conv_1_5", "point": "conv_1_1"}


class _Head(NamedTuple):
    """All heads of a model must agree in these."""

    num_classes: int
    angle_version: str
    edge_swap: bool
    proj_xy: bool


def _backbone(backbone: Section) -> str:
    backbone.one_of("type", "ResNet")
    backbone.at_defaults(style="pytorch", num_stages=4, out_indices=[0, 1, 2, 3], in_channels=3)
    backbone.at_defaults(strides=[1, 2, 2, 2], dilations=[1, 1, 1, 1], base_channels=64)
    backbone.at_defaults(deep_stem=False, avg_down=False, dcn=None, plugins=None, conv_cfg=None)
    backbone.skip("frozen_stages", "norm_eval", "zero_init_residual", "with_cp", "pretrained")
    return f"resnet{int(backbone.one_of('depth', 18, 34, 50, 101, 152))}"


def norm_epsilon(owner: Section, default: dict[str, Any]) -> float:
    norm = owner.part("norm_cfg", default)
    norm.one_of("type", "BN", "BN2d", "SyncBN")
    norm.skip("requires_grad", "momentum")
    return norm.number("eps", _POSITIVE, 1e-5)


def _pyramid(neck: Section) -> dict[str, Any]:
    neck.one_of("type", "FPN")
    neck.one_of("add_extra_convs", "on_input", True, default=False)
    neck.at_defaults(relu_before_extra_convs=False, end_level=-1, norm_cfg=None, act_cfg=None)
    neck.at_defaults(conv_cfg=None, upsample_cfg={"mode": "nearest"})
    neck.skip("in_channels")  # Here and below, the shapes of the weights check the widths.
    lowest = 2 + neck.number("start_level", Option(int, low=0, high=3), 0)
    count = neck.number("num_outs", Option(int, low=6 - lowest, high=9 - lowest))
    return {
        "model.pyramid": "from_backbone",
        "model.width": neck.number("out_channels", _COUNT),
        "model.min_level": lowest,
        "model.max_level": lowest + count - 1,
    }


def _head(head: Section, kinds: tuple[str, ...]) -> tuple[_Head, np.ndarray]:
    """With the factors by which its box outputs are multiplied."""
    head.one_of("type", *kinds)
    head.at_defaults(conv_cfg=None, norm_cfg=None)
    head.skip("in_channels", "feat_channels", "loss_bbox", "loss_bbox_type", "reg_decoded_bbox")
    head.skip("assign_by_circumhbbox", "train_cfg", "test_cfg")
    classes = Section(f"{head.where}.loss_cls", head.get("loss_cls"))
    classes.one_of("use_sigmoid", True, default=False)
    coder = head.part("bbox_coder")
    angle_key = _CODERS[coder.one_of("type", *_CODERS)]
    coder.at_defaults(target_means=[0] * 5, add_ctr_clamp=False)
    coder.skip("ctr_clamp", "use_box_type")
    factors = np.array(coder.numbers("target_stds", 5, 1e-6, [1] * 5))
    if coder.get("norm_factor", None):
        factors[4] *= math.pi * coder.number("norm_factor", _POSITIVE)
    return _Head(
        head.number("num_classes", _COUNT),
        coder.one_of(angle_key, *_CONVENTIONS, default="oc"),
        coder.one_of("edge_swap", False, True, default=False),
        coder.one_of("proj_xy", False, True, default=False),
    ), factors


def _anchors(anchors: Section, strides: list[int]) -> dict[str, Any]:
    kind = anchors.one_of("type", "RotatedAnchorGenerator", "FakeRotatedAnchorGenerator")
    anchors.one_of("strides", strides)
    anchors.at_defaults(scales=None, base_sizes=None, centers=None, scale_major=True)
    anchors.skip("use_box_type")
    conventions = _CONVENTIONS if kind.startswith("Fake") else ()
    convention = anchors.one_of("angle_version", None, *conventions, default=None)
    return {
        "model.anchor_size": anchors.number("octave_base_scale", _POSITIVE),
        "model.anchor_scales": anchors.number("scales_per_octave", _COUNT),
        # Theirs are heights over widths.
        "model.anchor_ratios": [1 / r for r in anchors.number("ratios", Option(tuple, low=1e-3))],
        "model.anchor_offset": anchors.number("center_offset", Option(float, low=0, high=1), 0),
        "model.anchor_convention": convention or "",
    }


def _matches_upright_boxes(model: Section, head: Section, anchors: Section) -> bool:
    """Whether training matched anchors to the upright boxes around objects, as fine-tuning will."""
    if anchors.get("type") == "RotatedAnchorGenerator":
        return bool(head.get("assign_by_circumhbbox", "oc"))
    rule = model.get("train_cfg", None)
    for key in ("init", "assigner", "iou_calculator", "type"):
        rule = rule.get(key, rule) if isinstance(rule, dict) else rule
    return rule == "FakeRBboxOverlaps2D"


def _later_heads(model: Section, strides: list[int]) -> list[tuple[Section, str, str]]:
    """Each with the names of its weights, and of those of its feature refinement."""
    if model.get("type") == "R3Det":
        heads, refinements = model.parts("refine_heads"), model.parts("frm_cfgs")
        model.one_of("num_refine_stages", len(heads))
        names = "refine_head.{}", "feat_refine_module.{}"
    else:
        heads = model.parts("bbox_head_refine")
        heads[0].one_of("type", *_LATER_HEADS)  # S2ANet is the same kind of detector.
        refinements = [head.part("frm_cfg") for head in heads]
        names = "bbox_head_refine.{}", "bbox_head_refine.{}.feat_refine_module"
    for refinement in refinements:
        refinement.at_defaults(type="FRM", strides=strides, featmap_strides=strides)
        refinement.skip("in_channels", "feat_channels")
    for head in heads:
        head.skip("anchor_generator")  # Its anchors are the boxes of the head before it.
    return [(head, names[0].format(i), names[1].format(i)) for i, head in enumerate(heads)]


def _refined_convention(head: _Head) -> str:
    """How a stage's boxes are written matters, as the next stage's outputs are relative to them."""
    long_edge = head.angle_version != "oc"
    if head.edge_swap != long_edge and (head.edge_swap or head.proj_xy):
        raise InputError(
            f"rotdet does not implement R3Det in {head.angle_version} with "
            f"edge_swap={head.edge_swap} and proj_xy={head.proj_xy}."
        )
    return head.angle_version if head.edge_swap else ""


def _by_size(values: np.ndarray, ratios: int, sizes: int, factors: Any) -> np.ndarray:
    """Their anchors go by ratio and then by size, and rotdet's by size and then by ratio."""
    by_anchor = values.reshape(*values.shape[:-1], ratios, sizes, -1) * factors
    return by_anchor.swapaxes(-3, -2).reshape(values.shape)


def translate(model: Section) -> Translation:
    kind, backbone = model.get("type"), model.part("backbone")
    first_name = "bbox_head_init" if kind == "RefineSingleStageDetector" else "bbox_head"
    first = model.part(first_name)
    settings = {"model.backbone": _backbone(backbone), **_pyramid(model.part("neck"))}
    epsilon, lowest = norm_epsilon(backbone, {"type": "BN"}), settings["model.min_level"]
    strides = [2**level for level in range(lowest, settings["model.max_level"] + 1)]
    shape, factors = _head(first, _FIRST_HEADS)
    anchors = first.part("anchor_generator")
    settings |= _anchors(anchors, strides) | {
        "model.name": "retinanet",
        "model.tower_depth": first.number("stacked_convs", _COUNT, 4),
        "model.tower_norm": False,
        "model.exact_border": True,
        "model.anchor_angles": () if _matches_upright_boxes(model, first, anchors) else (0,),
        "loss.box_code": "turned_deltas" if shape.proj_xy else "deltas",
    }
    grid = len(settings["model.anchor_ratios"]), settings["model.anchor_scales"]
    heads, refinements = {"head": (first_name, grid, factors)}, {}
    if "RetinaNet" not in kind:
        for number, (head, name, refinement) in enumerate(_later_heads(model, strides), 1):
            own, factors = _head(head, _LATER_HEADS)
            for key, value, expected in zip(_Head._fields, own, shape, strict=True):
                if value != expected:
                    raise head.refusal(key, value, f"the first head's {expected!r}")
            depth = head.number("stacked_convs", _COUNT, 4)
            if depth != settings.setdefault("model.refinement_depth", depth):
                raise head.refusal("stacked_convs", depth, "that of the other refinements")
            heads[f"head{number}"] = name, (1, 1), factors
            refinements[f"refinement{number}"] = refinement
        settings |= {
            "model.name": "r3det",
            "model.refinements": len(refinements),
            "model.refinement": "mmrotate",
            "model.refined_convention": _refined_convention(shape),
        }

    def source(layer: str) -> Source:
        module, _, path = layer.partition("/")
        if module == "backbone":
            return Source((f"backbone.{resnet.timm_layer(path, ())}",), epsilon=epsilon)
        if module in refinements:
            return Source((f"{refinements[module]}.{_REFINEMENT[path]}",))
        number = int(re.sub(r"\D", "", path) or 0)
        if module == "neck":
            convolutions = "lateral_convs" if path.startswith("lateral") else "fpn_convs"
            return Source((f"neck.{convolutions}.{number - lowest}.conv",))
        name, (ratios, sizes), of_boxes = heads[module]
        tower, factors = ("cls", 1) if path.startswith("classes") else ("reg", of_boxes)
        if "hidden" in path:
            return Source((f"{name}.{tower}_convs.{number}.conv",))
        reordered = functools.partial(_by_size, ratios=ratios, sizes=sizes, factors=factors)
        return Source((f"{name}.retina_{tower}",), on_outputs=reordered)

    return Translation(settings, shape.num_classes, source)
