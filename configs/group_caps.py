"""Group-equivariant capsules on upright MNIST.

python train.py --config=configs/group_caps.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="group_caps")
    config.update(batch_size=16, epochs=10, min_steps=200)
    config.data.update(source="mnist", standardize=False)
    config.loss.name = "cross_entropy"
    # Where votes nearly cancel, their mean has a huge gradient.
    config.optimizer.update(learning_rate=4e-3, bias_rate_factor=10, clip_norm=0.1)
    return config
