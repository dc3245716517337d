"""The paper's modified model, whose last capsule layer has 8 types of dimension 32.

python train.py --config=configs/cifar10_paper_modified.py
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_paper")
    config.model.last_dim = 32
    return config
