"""A narrow `cifar10_small` that routes in all twelve layers.

python train.py --config=configs/cifar10_routed.py

docs/results.md sets it against the same with --config.model.routed_layers=last.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small")
    config.steps = 500
    config.model.update(types=8, whitening=True, identity_init=True)
    config.model.update(routed_layers="all", inner_votes="windowed", rule="sharp")
    config.optimizer.update(muon_momentum=0.6, muon_steps=3, bias_rate_factor=10)
    return config
