"""The recipe for signals.

capsjax train --data=my_signals

docs/signals.md has its results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.get_config(model="signal_caps")
    # None leaves a key to the run, which decides from the data and the devices.
    config.update(epochs=30, min_steps=1000, batch_size=None, accumulation=None)
    config.augment.shift = 0.03
    config.model.frame = None
    config.loss.update(name="cross_entropy", balanced=True)
    config.optimizer.update(name="muon", learning_rate=2e-3, bias_rate_factor=5, weight_decay=0.05)
    return config
