"""CapsNet on MNIST.

python train.py --config=configs/capsnet.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="capsnet")
    config.update(batch_size=32, epochs=10, min_steps=200)
    config.data.update(source="mnist", standardize=False)
    config.augment.shift = 0.07
    config.loss.reconstruction_weight = 0.392  # The paper has 0.0005 on the sum over 784 pixels.
    config.optimizer.update(learning_rate=2e-3, warmup=0.02)
    return config
