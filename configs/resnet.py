"""ResNet-20 on CIFAR-10, with the optimiser of `cifar10_small`.

python train.py --config=configs/resnet.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small", model="resnet")
    config.update(epochs=40, min_steps=200)
    return config
