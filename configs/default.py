"""What `rotdet train` runs with no --config: the anchor-free detector, fitted to the data."""

from ml_collections import ConfigDict

from rotdet import load_config


def get_config() -> ConfigDict:
    config = load_config("retinanet")
    config.model.name = "anchor_free"
    config.loss.update(box_code="vectors", square_weight=1.0, iou_weight=1.0)
    config.augment.plain_finish = 0.3
    config.train.average = 0.03
    # Left open: the device chooses the network, and the labels choose the rest.
    config.model.update(backbone=None, stages=None, min_level=None, anchor_scales=None)
    config.augment.update(flip=None, rotate_degrees=None)
    config.data.balance = None
    return config
