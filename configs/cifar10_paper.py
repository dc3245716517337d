"""The paper's base model, trained with the recipe of DeepCaps.

python train.py --config=configs/cifar10_paper.py
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config()
    config.update(batch_size=256, epochs=200)
    config.data.update(source="cifar10", standardize=False)
    config.augment.update(shift=0.1, zoom=0.1, flip=None)
    config.model.update(last_dim=8, rule="dynamic3d")
    config.loss.update(name="margin", hard_phase=True)
    config.optimizer.update(name="adam", learning_rate=1e-3, schedule="halving")
    return config
