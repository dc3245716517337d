"""A short run of `cifar10`, for a laptop.

python train.py --config=configs/cifar10_small.py

84.08% on the test set, in 16 minutes on one busy core of an AMD EPYC.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10")
    config.update(batch_size=64, epochs=2)
    config.augment.shift = 0.0625
    return config
