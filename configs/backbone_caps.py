"""The recipe for capsules on a pretrained body.

capsjax train --data=my_images --backbone

docs/backbones.md has its results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="backbone_caps")
    config.data.source = "cifar10"  # If there is no --data.
    # None leaves a key to the run, which decides from the data and the devices.
    config.update(epochs=10, min_steps=500, batch_size=None, accumulation=None)
    config.model.update(frozen=None, size=None)
    config.augment.update(crop=None, flip=None)
    config.loss.update(name="cross_entropy", balanced=True)
    config.optimizer.update(learning_rate=1e-3, weight_decay=0.05, warmup=0.05)
    return config
