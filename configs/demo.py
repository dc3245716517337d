"""A tiny model on generated shapes, with nothing to download.

python train.py --config=configs/demo.py

100% on its test set, in 40 seconds on two cores of an AMD EPYC.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("cifar10_small")
    config.update(batch_size=32, epochs=3)
    config.data.source = "shapes"
    config.augment.update(shift=0, flip=False)
    config.model.update(stem_channels=16, types=4, dims=(4, 8), strides=(2, 2), last_dim=8)
    config.model.update(class_dim=8, decoder_widths=(64,))
    return config
