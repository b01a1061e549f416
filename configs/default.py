"""What `rotdet train` runs with no --config: a light RetinaNet that also learns squares' angles."""

from ml_collections import ConfigDict

from rotdet import load_config


def get_config() -> ConfigDict:
    config = load_config("retinanet")
    config.model.backbone = "resnet18"
    config.loss.square_weight = 1.0
    config.loss.box_code = "vectors"
    return config
