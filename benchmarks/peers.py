"""The peers' side of speed.py, run in their own environments: peers.py PEER JOB IN.npz OUT.npz"""

import collections
import collections.abc
import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from common import best_time

Work = Callable[[], Any]


def in_degrees(boxes: np.ndarray, sign: int = 1) -> np.ndarray:
    return np.c_[boxes[:, :4], sign * np.degrees(boxes[:, 4])].astype(boxes.dtype)


def as_mask(indices: Any, count: int) -> np.ndarray:
    return np.bincount(np.asarray(indices, int).ravel(), minlength=count) > 0


def powerboxes(job: str, a: np.ndarray, b: np.ndarray) -> tuple[Work, Callable[[Any], Any]]:
    import powerboxes as peer

    boxes = in_degrees(a.astype(float))
    if job == "iou":
        others = in_degrees(b.astype(float))
        return lambda: peer.parallel_rotated_iou_distance(boxes, others), lambda gap: 1 - gap
    nms, scores = peer.rotated_nms if job == "nms" else peer.rtree_rotated_nms, b.astype(float)
    return lambda: nms(boxes, scores, 0.1, 0.0), lambda kept: as_mask(kept, len(a))


def torchvision_retinanet(job: str, images: np.ndarray, boxes: np.ndarray, device: str) -> Work:
    import torch
    from torchvision.models.detection import retinanet_resnet50_fpn
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    sizes = {"min_size": images.shape[1], "max_size": images.shape[1]}
    model = retinanet_resnet50_fpn(weights_backbone=None, num_classes=15, **sizes)
    # With frozen norms and early layers, as it is built when it has ImageNet weights.
    levels = {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
    model.backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, **levels)
    model = model.to(device, memory_format=torch.channels_last).train(job == "step")
    optimiser = torch.optim.SGD(model.parameters(), 1e-9, momentum=0.9, weight_decay=1e-4)
    pixels = list(torch.tensor(images, device=device).permute(0, 3, 1, 2) / 255)
    centres, halves = torch.tensor(boxes[..., :2]), torch.tensor(boxes[..., 2:4] / 2)
    labels = torch.arange(boxes.shape[1], device=device) % 15
    upright = torch.cat([centres - halves, centres + halves], -1).to(device)
    targets = [{"boxes": own, "labels": labels} for own in upright]
    torch.backends.cudnn.benchmark = True

    def work() -> None:
        precision = torch.autocast(device, torch.bfloat16, enabled=device == "cuda")
        with precision, torch.set_grad_enabled(model.training):
            result = model(pixels, targets if model.training else None)
        if model.training:
            optimiser.zero_grad()
            sum(result.values()).backward()
            optimiser.step()

    return work


def torchvision(job: str, a: np.ndarray, b: np.ndarray) -> tuple[Work, Callable[[Any], Any]]:
    import torch
    from torchvision.ops import box_iou

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if job == "iou":
        boxes = [torch.tensor(in_degrees(side, -1), device=device) for side in (a, b)]
        start = functools.partial(box_iou, *boxes, fmt="cxcywhr")
    else:
        start = torchvision_retinanet(job, a, b, device)

    def work() -> Any:
        result = start()
        getattr(torch, device).synchronize()
        return result

    return work, lambda result: np.nan if result is None else result.cpu().numpy()


def opencv(job: str, a: np.ndarray, b: np.ndarray) -> tuple[Work, Callable[[Any], Any]]:
    import cv2

    rects = [((x, y), (w, h), angle) for x, y, w, h, angle in in_degrees(a).tolist()]
    scores = b.tolist()
    return lambda: cv2.dnn.NMSBoxesRotated(rects, scores, 0, 0.1), lambda k: as_mask(k, len(a))


def import_mmrotate() -> Any:
    """It refuses the only versions of its dependencies that can be installed without compiling."""
    import mmcv

    mmcv.__version__, collections.Sequence = "2.0.1", collections.abc.Sequence
    import mmdet

    mmdet.__version__ = "3.0.0"
    import mmrotate.utils

    mmrotate.utils.register_all_modules()
    return mmrotate


def mmrotate_step(images: np.ndarray, boxes: np.ndarray) -> Work:
    import torch

    package = import_mmrotate()
    from mmdet.structures import DetDataSample
    from mmengine import Config
    from mmengine.structures import InstanceData
    from mmrotate.registry import MODELS
    from mmrotate.structures import RotatedBoxes

    name = "kld/rotated-retinanet-hbox-oc_r50_fpn_kld-stable_1x_dota.py"
    settings = Config.fromfile(f"{package.__path__[0]}/.mim/configs/{name}").model
    settings.backbone.init_cfg = None
    model = MODELS.build(settings).train()
    optimiser = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9, weight_decay=1e-4)
    samples = []
    for own in boxes:
        sample = DetDataSample(
            metainfo={key: images.shape[1:3] for key in ("img_shape", "pad_shape")}
        )
        labels = torch.arange(len(own)) % 15
        sample.gt_instances = InstanceData(bboxes=RotatedBoxes(torch.tensor(own)), labels=labels)
        samples.append(sample)
    batch = {"inputs": list(torch.tensor(images).permute(0, 3, 1, 2)), "data_samples": samples}

    def step() -> None:
        optimiser.zero_grad()
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
        model.parse_losses(losses)[0].backward()
        optimiser.step()

    return step


def mmrotate(job: str, a: np.ndarray, b: np.ndarray) -> tuple[Work, Callable[[Any], Any]]:
    if job == "step":
        return mmrotate_step(a, b), lambda _: np.nan
    import torch

    import_mmrotate()
    from mmcv.ops import box_iou_rotated, nms_rotated
    from mmrotate.models.losses import GDLoss

    first, second = torch.tensor(a), torch.tensor(b)
    if job == "iou":
        return lambda: box_iou_rotated(first, second), np.asarray
    if job == "nms":
        return lambda: nms_rotated(first, second, 0.1)[1], lambda kept: as_mask(kept, len(a))
    loss = GDLoss("kld", fun="log1p", tau=1, sqrt=False, reduction="sum")
    first.requires_grad_()
    return lambda: torch.autograd.grad(loss(first, second), first)[0], np.asarray


if __name__ == "__main__":
    peer, job, given, result = sys.argv[1:]
    peers = {f.__name__: f for f in (powerboxes, torchvision, opencv, mmrotate)}
    if importlib.util.find_spec("cv2" if peer == "opencv" else peer):  # Absent peers are skipped.
        work, as_answer = peers[peer](job, *np.load(given).values())
        seconds, answer = best_time(work)
        np.savez(result, seconds=seconds, answer=as_answer(answer))
