"""Writing predictions down: a CSV file of scores, or of measures."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.inference.classifier import Classifier
from capsjax.outputs import require_replaceable, write_table
from capsjax.tasks.outcomes import Outcomes

Results = Iterable[tuple[Path, np.ndarray]]


def verdict(model: Classifier, scores: np.ndarray) -> str:
    task = model.description.task
    return "|".join(task.in_words(task.decide(scores), model.class_names))


def write_csv(path: Path, model: Classifier, results: Results) -> int:
    require_replaceable(path, _holds_only_predictions, [Path(model.config.data.source)])
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ([str(image), verdict(model, scores), *_rounded(scores)] for image, scores in results)
    return write_table(path, ["path", "class", *model.class_names], rows)


def write_outcomes(path: Path, outcomes: Outcomes, class_names: Sequence[str]) -> None:
    """Each test image's path, fold, true and predicted class, and probabilities."""
    task = outcomes.task

    def row(n: int) -> list[object]:
        both = outcomes.labels[n], task.decide(outcomes.scores[n])
        classes = ("|".join(task.in_words(label, class_names)) for label in both)
        place = str(outcomes.paths[n]), int(outcomes.folds[n])
        return [*place, *classes, *outcomes.probabilities[n].tolist()]

    headings = ["path", "fold", "true_class", "predicted_class", *class_names]
    write_table(path, headings, map(row, range(len(outcomes))))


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
    said, several = row[1].lstrip("'"), "|".join(x for x in scores if scores[x] > 0.5)
    return scores.get(said) == max(row[2:]) or said == several


def write_cases(path: Path, result: Mapping[str, Any]) -> None:
    """From the result of a segmenter of structures: a line for each case and structure."""
    keys = ("dice", "hausdorff", "hausdorff95")
    rows = (
        [case["path"], name, *(case[key][number] for key in keys)]
        for case in result["test_cases"]
        for number, name in enumerate(result["test_structures"])
    )
    write_table(path, ["path", "structure", *keys], rows)
