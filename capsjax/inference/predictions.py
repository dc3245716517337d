"""Writing predictions down: a CSV file of scores."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.inference.trained import TrainedModel
from capsjax.outputs import require_replaceable, write_table

Results = Iterable[tuple[Path, np.ndarray]]


def verdict(model: TrainedModel, scores: np.ndarray) -> str:
    task = model.classification("Classes")
    return "|".join(task.in_words(task.decide(scores)))


def write_csv(path: Path, model: TrainedModel, results: Results) -> int:
    require_replaceable(path, _holds_only_predictions, [Path(model.config.data.source)])
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ([str(image), verdict(model, scores), *_rounded(scores)] for image, scores in results)
    return write_table(path, ["path", "class", *model.class_names], rows)


def _rounded(scores: np.ndarray) -> list[float]:
    return scores.astype(float).round(6).tolist()


def _holds_only_predictions(path: Path) -> bool:
    """Whether every line is as `write_csv` writes it. A list that a user has added to is not."""
    with path.open(encoding="utf-8", newline="") as file:
        try:
            rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC, strict=True)
            if len(header := next(rows)) < 4 or header[:2] != ["path", "class"]:
                return False
            return all(_is_a_prediction(row, header) for row in rows)
        except csv.Error:
            return False


def _is_a_prediction(row: Sequence[Any], header: Sequence[str]) -> bool:
    if list(map(type, row)) != [str, str] + [float] * (len(header) - 2):
        return False
    # Whoever corrects a class by hand leaves the scores as they were. Rounding can tie them.
    scores = dict(zip((name.lstrip("'") for name in header[2:]), row[2:], strict=True))
    chosen, several = row[1].lstrip("'"), "|".join(x for x in scores if scores[x] > 0.5)
    return scores.get(chosen) == max(row[2:]) or chosen == several
