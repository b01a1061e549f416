"""RSDet-II: upright proposals, then quadrilaterals from RoIAlign, with the modulated loss.

python launch.py --config configs/rsdet2.py --workdir runs/rsdet2 --config.data.path=DATA
"""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    return new_config("rsdet2")
