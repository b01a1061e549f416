"""RTMDet-R in its tiny size, from scratch. `model.backbone` names the other sizes.

python launch.py --config configs/rtmdet.py --workdir runs/rtmdet --config.data.path=DATA
"""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    return new_config("rtmdet")
