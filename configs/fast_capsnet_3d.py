"""Fast CapsNet as published: on volumes of 32 voxels a side.

capsjax train --config=fast_capsnet_3d --data=my_volumes

Its kernels have nine times as many inputs as on images, and need this low rate.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="fast_capsnet")
    config.update(batch_size=32, accumulation=None, epochs=30)
    config.data.update(axes=3, image_size=32)
    config.loss.reconstruction_weight = 0.0005 * 32**3  # The source weights the summed error.
    config.optimizer.learning_rate = 1e-4
    return config
