"""The small matrix capsule network on MNIST.

python train.py --config=configs/matrix_caps.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="matrix_caps")
    config.update(batch_size=16, epochs=10, min_steps=200)
    config.data.source = "mnist"
    config.model.update(stem_channels=64, types=(8, 16, 16), iterations=2)
    config.loss.name = "spread"
    config.optimizer.update(learning_rate=1.5e-2, warmup=0.02)
    return config
