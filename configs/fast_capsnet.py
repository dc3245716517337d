"""Fast CapsNet on MNIST.

python train.py --config=configs/fast_capsnet.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    return capsjax.get_config("capsnet", model="fast_capsnet")
