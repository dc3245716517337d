"""The same body under a plain linear layer: the baseline for `backbone_caps`.

capsjax train --data=my_images --backbone --model=backbone_linear

docs/backbones.md has its results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("backbone_caps", model="backbone_linear")
    config.model.update(frozen=None, size=None)
    return config
