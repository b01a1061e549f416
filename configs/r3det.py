"""R3Det with one refinement stage, and KLD in both stages.

python launch.py --config configs/r3det.py --workdir runs/r3det --config.data.path=DATA
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from rotdet import load_config


def get_config() -> ConfigDict:
    config = load_config("retinanet").unlock()
    config.model.name = "r3det"
    config.model.refinements = 1
    config.model.sample_corners = False
    config.model.first_loss = placeholder(str)  # Unless set, the first stage uses `loss` too.
    config.model.first_loss_weight = placeholder(float)
    return config.lock()
