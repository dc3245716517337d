"""A ResNet-34 with one capsule layer, on CIFAR-10.

python train.py --config=configs/resnet_caps.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("resnet", model="resnet_caps")
    config.loss.name = "margin"
    return config
