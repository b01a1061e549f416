"""mmrotate's RTMDet-R."""

import re

from rotdet.importing.config_text import Section
from rotdet.importing.retinanets import norm_epsilon
from rotdet.importing.weights import Source, Translation
from rotdet.models.cspnext import FACTORS
from rotdet.options import Option

_COUNT = Option(int, low=1, high=4096)
_NORM = {"type": "BN", "eps": 0.001}
# Each pattern in the path of one of rotdet's layers is replaced in turn, which gives their name.
_NAMES = {
    r"stem(\d)": lambda found: f"stem.{int(found[1]) - 1}",
    r"(stage\d)_down": r"\1.0",
    r"stage4_narrowed": "stage4.1.conv1",
    r"stage4_pooled": "stage4.1.conv2",
    r"stage4/": "stage4.2/",
    r"(stage\d)/": r"\1.1/",
    r"reduced(\d)": lambda found: f"reduce_layers.{5 - int(found[1])}",
    r"finer(\d)": lambda found: f"top_down_blocks.{4 - int(found[1])}",
    r"down(\d)": lambda found: f"downsamples.{int(found[1]) - 4}",
    r"coarser(\d)": lambda found: f"bottom_up_blocks.{int(found[1]) - 4}",
    r"neck/output(\d)": lambda found: f"neck.out_convs.{int(found[1]) - 3}",
    r"/main": "/main_conv",
    r"/bypass": "/short_conv",
    r"/joined": "/final_conv",
    r"/attention": "/attention.fc",
    r"block(\d+)_dense": r"blocks.\1.conv1",
    r"block(\d+)_(\w+wise)": r"blocks.\1.conv2.\2_conv",
    r"/norm$": ".bn",
    r"/": ".",
}


def _layers(part: Section, kind: str) -> float:
    """Checks what backbone, neck and head have in common. Gives the epsilon of its norms."""
    part.one_of("type", kind)
    part.at_defaults(conv_cfg=None)
    activation = part.part("act_cfg", {"type": "SiLU"})
    activation.one_of("type", "SiLU", "Swish")
    activation.skip("inplace")
    return norm_epsilon(part, _NORM)


def _backbone(backbone: Section) -> str:
    backbone.at_defaults(arch="P5", expand_ratio=0.5, channel_attention=True, use_depthwise=False)
    backbone.at_defaults(out_indices=[2, 3, 4], spp_kernel_sizes=[5, 9, 13])
    backbone.skip("frozen_stages", "norm_eval")
    sizes = {width: (name, depth) for name, (depth, width) in FACTORS.items()}
    name, depth = sizes[backbone.one_of("widen_factor", *sizes, default=1)]
    backbone.one_of("deepen_factor", depth, default=1)
    return name


def _check_head(head: Section) -> None:
    head.at_defaults(share_conv=True, pred_kernel_size=1, scale_angle=False)
    head.one_of("with_objectness", False, default=True)
    head.skip("in_channels", "feat_channels", "angle_version", "train_cfg", "test_cfg")
    head.skip("loss_bbox", "loss_angle", "use_hbbox_loss")
    Section(f"{head.where}.loss_cls", head.get("loss_cls")).one_of("use_sigmoid", True)
    head.part("angle_coder", {"type": "PseudoAngleCoder"}).one_of("type", "PseudoAngleCoder")
    coder = head.part("bbox_coder")
    coder.one_of("type", "DistanceAnglePointCoder")
    coder.one_of("angle_version", "oc", "le90", "le135", default="oc")  # All give the same box.
    coder.skip("clip_border")


def _head_source(path: str, epsilon: float) -> Source:
    tower = "cls" if path.startswith("classes") else "reg"
    numbers = re.findall(r"\d+", path)
    if "output" in path:
        outputs = ["cls"] if tower == "cls" else ["reg", "ang"]
        return Source(tuple(f"bbox_head.rtm_{output}.{numbers[0]}" for output in outputs))
    if "norm" in path:
        return Source((f"bbox_head.{tower}_convs.{numbers[1]}.{numbers[0]}.bn",), epsilon=epsilon)
    first, *others = (f"bbox_head.{tower}_convs.{level}.{numbers[0]}.conv" for level in range(3))
    return Source((first,), copies=tuple(others))


def translate(model: Section) -> Translation:
    backbone, neck, head = map(model.part, ("backbone", "neck", "bbox_head"))
    epsilons = {
        "backbone": _layers(backbone, "CSPNeXt"),
        "neck": _layers(neck, "CSPNeXtPAFPN"),
        "head": _layers(head, "RotatedRTMDetSepBNHead"),
    }
    neck.at_defaults(expand_ratio=0.5, use_depthwise=False)
    neck.at_defaults(upsample_cfg={"scale_factor": 2, "mode": "nearest"})
    neck.skip("in_channels")
    model.skip("use_syncbn")
    _check_head(head)
    points = head.part("anchor_generator")
    points.one_of("type", "MlvlPointGenerator")
    points.one_of("strides", [8, 16, 32])
    logarithms = head.one_of("exp_on_reg", False, True, default=False)
    settings = {
        "model.name": "rtmdet",
        "model.backbone": _backbone(backbone),
        "model.width": neck.number("out_channels", _COUNT),
        "model.neck_blocks": neck.number("num_csp_blocks", _COUNT, 3),
        "model.tower_depth": head.number("stacked_convs", _COUNT, 4),
        "model.anchor_offset": points.number("offset", Option(float, low=0, high=1), 0.5),
        "loss.box_code": "log_distances" if logarithms else "distances",
    }

    def source(layer: str) -> Source:
        module, _, path = layer.partition("/")
        if module == "head":
            return _head_source(path, epsilons[module])
        for pattern, replacement in _NAMES.items():
            layer = re.sub(pattern, replacement, layer)  # type: ignore[call-overload]
        return Source((layer,), epsilon=epsilons[module])

    return Translation(settings, head.number("num_classes", _COUNT), source)
