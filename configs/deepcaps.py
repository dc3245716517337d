"""DeepCaps on CIFAR-10 at 32×32, with its own recipe at a smaller batch.

python train.py --config=configs/deepcaps.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_paper", model="deepcaps")
    config.update(batch_size=64, min_steps=200)
    return config
