"""The recipe for your own images, used when `--data` or `--model` comes without `--config`.

capsjax train --data=my_images
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small")
    # None leaves a key to the run, which decides from the data and the devices.
    config.update(epochs=10, min_steps=200, batch_size=None, accumulation=None)
    config.model.update(types=None, stem_channels=None, largest_map=48)
    config.loss.balanced = True
    return config
