"""Writing predictions down: a CSV file of scores or values."""

import csv
import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from capsjax.inference.trained import TrainedModel
from capsjax.outputs import require_replaceable, write_table
from capsjax.tasks.labelling import Labelling

Results = Iterable[tuple[str, np.ndarray]]


def write_csv(path: Path, model: TrainedModel, results: Results) -> int:
    task = model.labelling("Tables of predictions")
    is_ours = functools.partial(_holds_only_predictions, task)
    require_replaceable(path, is_ours, [Path(model.config.data.source)])
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ([name, *task.cells(scores)] for name, scores in results)
    return write_table(path, ["path", *task.headings], rows)


def _holds_only_predictions(task: Labelling, path: Path) -> bool:
    """Whether every line is as `write_csv` writes it. A list that a user has added to is not."""
    with path.open(encoding="utf-8", newline="") as file:
        try:
            (first, *headings), *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC, strict=True)
        except csv.Error:
            return False
    are_ours = (task.is_a_prediction(headings, row[1:]) for row in rows)
    return first == "path" and bool(rows) and all(are_ours)
