"""R3Det with one refinement stage, and KLD in both stages.

python launch.py --config configs/r3det.py --workdir runs/r3det --config.data.path=DATA
"""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    return new_config("r3det")
