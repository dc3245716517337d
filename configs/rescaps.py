"""The recipe for your own images, and for a model of your own. `--config` replaces it.

capsjax train --data=my_images
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config()
    config.data.source = "cifar10"  # If there is no --data.
    # None leaves a key to the run, which decides from the data and the devices.
    config.update(epochs=30, min_steps=200, batch_size=None, accumulation=None)
    config.augment.update(shift=0.0625, flip=None, crop=None)
    config.model.update(types=None, stem_channels=None, largest_map=48, decoder_widths=(128, 256))
    config.model.update(cell_norm=True, cell_relu=True, rule="dynamic", decoder_side=32)
    config.loss.update(name="cross_entropy", balanced=True)
    config.optimizer.update(name="muon", learning_rate=2e-3, bias_rate_factor=5, weight_decay=0.05)
    return config
