"""The recipe for volumes with masks, and for images with masks at their full resolution.

capsjax train --data=my_scans

docs/segmentation.md has its results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="ucaps")
    config.data.source = "shape_masks"  # If there is no --data.
    # Cases may be of any size, so the length is in steps.
    config.update(steps=2000, batch_size=None, accumulation=None)
    config.augment.update(zoom=0.15, rotation=15, brightness=0.15, contrast=0.15)
    config.loss.update(name="cross_entropy", dice_weight=1)
    config.optimizer.update(name="muon", learning_rate=2e-3, bias_rate_factor=5, weight_decay=0.05)
    return config
