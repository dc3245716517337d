"""What the models share whose scores come from a dense layer, and not from capsules."""

from typing import Any, ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from capsjax.models.contract import Model, Output


class LogitModel(Model):
    """Turns logits into the scores of its task.

    Attributes:
        multi_label: scores are a sigmoid for each class, in place of a softmax.
    """

    multi_label: bool = False

    rule_fields = ()
    pass_fields: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def fields_for_task(cls, task: str) -> dict[str, Any]:
        return super().fields_for_task(task) | {"multi_label": task == "multi_label"}

    @nn.nowrap
    def scored(self, logits: Float[Array, "batch classes"]) -> Output:
        return Output((nn.sigmoid if self.multi_label else nn.softmax)(logits), logits=logits)
