"""A wider `cifar10_small` that pools its maps, whitens and starts from the identity.

python train.py --config=configs/cifar10_pooled.py

docs/results.md has its result, and docs/method.md says where it departs from the paper.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small")
    config.update(batch_size=256, epochs=32)
    config.augment.update(shift=0.125, cutout=0.3)
    config.loss.label_smoothing = 0.1
    config.model.update(dims=(4, 8, 16, 16), strides=(2, 2, 2, 2), pooled_cells=4)
    config.model.update(whitening=True, identity_init=True)
    config.optimizer.update(muon_momentum=0.6, muon_steps=3, bias_rate_factor=10)
    return config
