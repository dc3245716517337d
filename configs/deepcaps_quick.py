"""DeepCaps at half its width, with our recipe in place of its own.

python train.py --config=configs/deepcaps_quick.py

docs/models.md has its result.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_pooled", model="deepcaps")
    config.epochs = 12
    config.augment.update(shift=0.0625, cutout=0.0)  # A short run needs less of it.
    config.model.update(types=16, pooled_cells=3, cell_norm=True, cell_relu=True)
    config.model.update(whitening=True, identity_init=True)
    config.optimizer.muon_rate_factor = 50
    return config
