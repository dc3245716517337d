"""A plain U-Net, with the recipe of `ucaps`.

capsjax train --data=my_scans --model=unet
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    return capsjax.get_config("ucaps", model="unet")
