"""A wider and longer `cifar10_pooled`, for a GPU. It has not been trained to the end.

python train.py --config=configs/cifar10_wide.py

It aims at 96%. docs/results.md says what has been checked.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_pooled")
    config.epochs = 64
    config.augment.cutout = 0.375
    config.model.update(types=32, dims=(4, 12, 16, 16))  # 128, 384, 512 and 512 channels.
    return config
