"""The two kinds of measures, shares and errors: which way is better, and how each is shown."""

import abc
import math
from typing import ClassVar

import numpy as np

from capsjax.tasks.estimates import Estimate, Mean


class Scale(abc.ABC):
    """A measure lies between 0 and `top`.

    Attributes:
        sign: that of a change for the better.
        factor, unit: a figure is multiplied by the first, and its heading ends in the second.
        lead: what a difference from another model is called.
    """

    top: ClassVar[float]
    sign: ClassVar[int]
    factor: ClassVar[float]
    unit: ClassVar[str]
    lead: ClassVar[str]

    @abc.abstractmethod
    def estimate(self, mean: Mean) -> Estimate: ...

    @abc.abstractmethod
    def style(self, usual: float) -> str:
        """The format of figures of about this size, once they are multiplied."""

    def text(self, value: float) -> str:
        return f"{self.factor * value:{self.style(value)}}{self.unit[-1:]}"


class _Share(Scale):
    top, sign, factor, unit, lead = 1, 1, 100, ", %", "points over"

    def estimate(self, mean: Mean) -> Estimate:
        return mean.estimate()

    def style(self, usual: float) -> str:
        return ".2f"


class _Error(Scale):
    top, sign, factor, unit, lead = math.inf, -1, 1, "", "error beyond"

    def estimate(self, mean: Mean, power: int = 1) -> Estimate:
        """As for a share of the most that a group may err, which is taken to be twice what any
        has. The mean is of the errors to this `power`."""
        top = 2**power * np.max(mean.totals / np.where(mean.shares, mean.shares, np.inf), initial=0)
        if not top > 0:
            return Estimate(mean.value)
        _, low, high = Mean(mean.value / top, mean.totals / top, mean.shares).estimate()
        return Estimate(mean.value, float(low * top), float(high * top))

    def style(self, usual: float) -> str:
        """Three digits."""
        return f".{max(2 - math.floor(math.log10(usual)), 0)}f" if usual >= 1e-6 else ".3g"


SHARE, ERROR = _Share(), _Error()


def scale_of(measure: str) -> Scale:
    return ERROR if measure in ("mae", "relative_mae", "rmse") else SHARE
