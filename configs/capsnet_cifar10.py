"""CapsNet on CIFAR-10, at 32×32 and with leaky routing.

python train.py --config=configs/capsnet_cifar10.py
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("capsnet")
    config.update(batch_size=128, epochs=100)
    config.data.update(source="cifar10", standardize=True)
    config.augment.update(shift=0.125, flip=None)
    config.model.leaky = True
    return config
