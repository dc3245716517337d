"""Efficient-CapsNet on MNIST.

python train.py --config=configs/efficient_capsnet.py

docs/models.md has its result.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="efficient_capsnet")
    config.update(batch_size=64, epochs=20, min_steps=200)
    config.data.update(source="mnist", standardize=False)
    config.augment.update(shift=0.07, zoom=0.1, rotation=12, cutout=0.15)
    config.loss.reconstruction_weight = 0.392
    config.optimizer.update(learning_rate=2e-3, warmup=0.02)
    return config
