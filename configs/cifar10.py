"""The recipe of the shipped model. Each line below the data departs from the paper.

python train.py --config=configs/cifar10.py

92.18% on the test set, in 97 minutes on one core of an AMD EPYC.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config()
    config.data.source = "cifar10"
    config.update(batch_size=128, epochs=24)
    config.augment.update(shift=0.1, flip=None)
    config.model.update(stem_channels=32, types=16, decoder_widths=(128, 256))
    config.model.update(cell_norm=True, cell_relu=True, rule="dynamic")
    config.loss.name = "cross_entropy"
    config.optimizer.update(name="muon", learning_rate=2e-3, bias_rate_factor=5, weight_decay=0.05)
    return config
