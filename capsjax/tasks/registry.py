"""The tasks by name. Labels that fit several belong to the first."""

from collections.abc import Mapping, Sequence

import numpy as np

from capsjax.errors import InputError
from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.one_label import OneLabel
from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Encoded, Labels, Task
from capsjax.tasks.two_labels import TwoLabels
from capsjax.tasks.values import Values

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (OneLabel, MultiLabel, TwoLabels, Structures, Values)
}


def encode_arrays(arrays: Mapping[str, np.ndarray]) -> Encoded:
    if encoded := next(filter(None, (x.of_arrays(arrays) for x in TASKS.values())), None):
        return encoded
    forms = "; ".join(f"{x.label_forms} for {x.name}" for x in TASKS.values() if x.label_forms)
    raise InputError(
        f"The labels fit no task. Give {forms}. For a regression, name them with --target."
    )


def encode_texts(texts: Sequence[Sequence[str]]) -> tuple[Task, Labels]:
    return next(filter(None, (task.of_texts(texts) for task in TASKS.values())))
