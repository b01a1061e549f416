"""What `rotdet train` runs with no --config: the anchor-free detector, fitted to the data."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from rotdet import load_config


def get_config() -> ConfigDict:
    config = load_config("retinanet")
    config.model.name = "anchor_free"
    config.model.nms_iou = 0.3
    config.loss.update(box_code="vectors", square_weight=1.0, iou_weight=1.0)
    config.augment.update(overhang=0.3, plain_finish=0.3)
    config.train.average = 0.03
    # Left open: the device chooses the network, and the labels choose the rest.
    config.model.backbone = placeholder(str)
    config.model.stages = placeholder(int)
    config.model.min_level = placeholder(int)
    config.model.anchor_scales = placeholder(int)
    config.augment.flip = placeholder(str)
    config.augment.rotate_degrees = placeholder(float)
    config.data.balance = placeholder(bool)
    return config
