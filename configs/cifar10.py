"""The recipe of the shipped model: a wider `cifar10_pooled`, which also varies the lighting.

python train.py --config=configs/cifar10.py

docs/results.md has its result, and docs/method.md says where it departs from the paper.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_pooled")
    config.epochs = 40
    config.augment.update(brightness=0.15, contrast=0.15)
    config.model.update(types=32, dims=(4, 8, 12, 8))  # 128, 256, 384 and 256 channels.
    return config
