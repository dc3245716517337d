"""A narrower `cifar10` for a laptop.

python train.py --config=configs/cifar10_small.py
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10")
    config.update(batch_size=64, epochs=2)
    config.model.update(stem_channels=32, types=16, decoder_widths=(128, 256))
    return config
