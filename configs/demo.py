"""A very small RetinaNet, trained from scratch on the 128 px scenes of `rotdet.data.synthetic`."""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    config = new_config("retinanet")
    config.loss.update(box_code="vectors", square_weight=1.0)
    config.data.crop_size = 96
    config.model.backbone = "tiny"
    config.model.width = 32
    config.model.max_level = 4
    config.model.anchor_size = 3.0
    config.train.steps = 1000
    return config
