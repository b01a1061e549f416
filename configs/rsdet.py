"""RSDet-I: one stage that predicts quadrilaterals, with the modulated loss.

python launch.py --config configs/rsdet.py --workdir runs/rsdet --config.data.path=DATA
"""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    config = new_config("retinanet")
    config.loss.name = "modulated_quad"
    return config
