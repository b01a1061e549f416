"""RSDet-II: upright proposals, then quadrilaterals from RoIAlign, with the modulated loss.

python launch.py --config configs/rsdet2.py --workdir runs/rsdet2 --config.data.path=DATA
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from rotdet import load_config


def get_config() -> ConfigDict:
    config = load_config("rsdet").unlock()
    config.model.name = "rsdet2"
    config.model.min_level = 2
    config.model.tower_depth = 1
    config.model.anchor_scales = 1
    config.model.proposals = 1000
    config.model.rois = placeholder(int)
    config.model.roi_samples = placeholder(int)
    return config.lock()
