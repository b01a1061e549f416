"""What `rotdet train` runs with no --config: the anchor-free detector, fitted to the data.

To make a config of your own, copy this file and assign to any key of docs/training.md.
"""

from ml_collections import ConfigDict

from rotdet import new_config


def get_config() -> ConfigDict:
    config = new_config()
    # For example: config.loss.name = "gwd"
    return config
