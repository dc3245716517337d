"""The recipe of the shipped model on CIFAR-100, for half as many epochs.

python train.py --config=configs/rescaps_cifar100.py --data=FOLDER

docs/results.md has its result, and says what the folder holds.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10")
    config.data.source = "cifar100"
    config.epochs = 16
    config.augment.flip = True  # Left alone, a run mirrors CIFAR-10 but not a folder of images.
    return config
