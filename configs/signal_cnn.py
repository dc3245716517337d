"""The same convolutions without capsules: the baseline for `signal_caps`.

capsjax train --data=my_signals --model=signal_cnn
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config("signal_caps", model="signal_cnn")
    config.model.frame = None
    return config
