"""SegCaps on the outlines of generated shapes.

python train.py --config=configs/segcaps.py

docs/models.md has the result of a short run.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="segcaps")
    config.update(batch_size=8, epochs=2, min_steps=200, accumulation=None)
    config.data.source = "shape_masks"
    config.loss.update(name="cross_entropy", reconstruction_weight=0.1)
    config.optimizer.update(learning_rate=5e-3, warmup=0.02)
    return config
