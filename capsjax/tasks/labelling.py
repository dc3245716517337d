"""What the tasks share that give one answer for a case as a whole: its classes, or its values."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from capsjax.errors import InputError
from capsjax.settings.keys import Loss
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.task import Labels, Scores, Task


class Labelling(Task):
    """Its answers are batches `[count, classes]`."""

    def require_suitable(self, loss: Loss) -> None:
        if loss.dice_weight:
            raise InputError(f"loss.dice_weight is for masks, and this data has {self.things}.")
        super().require_suitable(loss)

    @abc.abstractmethod
    def in_words(self, label: Labels) -> list[str]:
        """The parts of one case's label."""

    def caption(self, label: Labels) -> str:
        return ", ".join(self.in_words(label)) or "nothing"

    @abc.abstractmethod
    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        """Ranks the cases by their mistakes. It is over 0 where there is one."""

    @abc.abstractmethod
    def leading(self, scores: Scores) -> int:
        """Which of one case's scores a heat map explains, unless it is asked for another."""

    @abc.abstractmethod
    def evidence(
        self, scores: Scores, number: int, calibration: Calibration
    ) -> Float[np.ndarray, " count"]:
        """What a heat map measures the fall of."""

    @abc.abstractmethod
    def answer_for(self, scores: Scores, number: int) -> str:
        """What a heat map of this one of a case's scores explains."""

    @abc.abstractmethod
    def red_means(self, name: str) -> str:
        """How to read a heat map of this class or target."""

    @property
    @abc.abstractmethod
    def headings(self) -> list[str]:
        """Those of a file of predictions."""

    @abc.abstractmethod
    def cells(self, scores: Scores) -> list[str | float]:
        """One case's prediction, for that file."""

    @abc.abstractmethod
    def in_brief(self, scores: Scores) -> dict[str, str]:
        """The same for a terminal."""

    @abc.abstractmethod
    def is_a_prediction(self, headings: Sequence[str], cells: Sequence[Any]) -> bool:
        """Whether `cells` may have given this line, which nobody has then corrected."""
