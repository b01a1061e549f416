"""Rotated RetinaNet on ResNet-50, with the KLD loss in its published form.

python launch.py --config configs/retinanet.py --workdir runs/retinanet --config.data.path=DATA
"""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    return new_config("retinanet")
