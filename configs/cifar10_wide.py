"""`cifar10_small` at the paper's width, for an accelerator. It has not been trained to the end.

python train.py --config=configs/cifar10_wide.py
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small")
    config.update(batch_size=128, epochs=40)
    config.augment.shift = 0.1
    config.model.update(stem_channels=128, types=32, decoder_widths=(512, 1024))
    return config
