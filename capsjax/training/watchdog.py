"""Noticing that a run has diverged or collapsed, and saying why."""

import math

import jax
import numpy as np
from jaxtyping import PyTree

from capsjax.errors import TrainingError
from capsjax.ops.forms import compute_dtype
from capsjax.settings.keys import Settings

# A healthy loss passes through the values of a collapsed one, so the scores are the evidence.
_LEAST_SPREAD = 1e-3
_PATIENCE = 30


class Watchdog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._flat_steps = 0
        self._ever_varied = False

    @property
    def suspicious(self) -> bool:
        """Whether the present weights may be collapsed, and so should not replace good ones."""
        return self._flat_steps > 0

    def check_step(self, step: int, loss: float, spread: float) -> None:
        if not math.isfinite(loss):
            raise self._diverged(f"The loss became {loss} at step {step}")
        if spread >= _LEAST_SPREAD or self._settings.batch_size == self._settings.accumulation:
            self._flat_steps, self._ever_varied = 0, True
            return
        self._flat_steps += 1
        if self._flat_steps == _PATIENCE:
            cause = (
                f"The learning rate is likely too high: {self._lower_rate()}"
                if self._ever_varied
                else "Either the images are all alike, or the capsules fade from layer to layer: "
                "check the data, or try --config.model.cell_norm=true."
            )
            raise TrainingError(
                f"The model has collapsed by step {step}: its scores have been the same for every "
                f"image for {_PATIENCE} steps, with a loss of {loss:.3f}. {cause}"
            )

    def check_state(self, step: int, state: PyTree) -> None:
        """Weights go bad one step before the loss shows it."""
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._diverged(f"The weights became NaN or infinite at step {step}")

    def _diverged(self, symptom: str) -> TrainingError:
        message = f"{symptom}. The learning rate is likely too high: {self._lower_rate()}"
        if compute_dtype(self._settings.dtype) == "float16":
            message += " Or a value has outgrown float16: carry on with --config.dtype=float32."
        return TrainingError(message)

    def _lower_rate(self) -> str:
        rate = min(self._settings.optimizer.learning_rate / 10, 1e-3)
        return f"try --config.optimizer.learning_rate={rate:g} in a new work folder."
