"""The small matrix capsule network on smallNORB, with the usual crops.

python train.py --config=configs/smallnorb.py
python train.py --config=configs/smallnorb.py --data=smallnorb_azimuth --workdir=runs/azimuth

It has not run on the real data, so its rate and length are those that suit MNIST.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("matrix_caps")
    config.data.update(source="smallnorb", centre_crop=32)
    # A shift of up to 8 of the 48 pixels makes that crop a random one.
    config.augment.update(shift=1 / 6, brightness=0.125, contrast=0.5)
    return config
