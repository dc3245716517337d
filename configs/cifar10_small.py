"""A short run for a laptop: the paper's modified model at half its width, with our recipe.

python train.py --config=configs/cifar10_small.py

84.08% on the test set, in 16 minutes on one busy core of an AMD EPYC.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config()
    config.data.source = "cifar10"
    config.update(batch_size=64, epochs=2)
    config.augment.update(shift=0.0625, flip=None)
    config.model.update(stem_channels=32, types=16, decoder_widths=(128, 256))
    config.model.update(cell_norm=True, cell_relu=True, rule="dynamic")
    config.loss.name = "cross_entropy"
    config.optimizer.update(name="muon", learning_rate=2e-3, bias_rate_factor=5, weight_decay=0.05)
    return config
