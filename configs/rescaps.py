"""The recipe for your own images, used when `--data` or `--model` comes without `--config`.

capsjax train --data=images.npz
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small")
    config.update(epochs=10, min_steps=200)
    config.augment.flip = False  # A mirror image may be another class.
    return config
