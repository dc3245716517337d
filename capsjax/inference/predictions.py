"""Writing predictions down: a CSV file of scores, or a folder of masks."""

import collections
import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsjax.data import pictures
from capsjax.errors import InputError
from capsjax.files import replacing
from capsjax.inference.classifier import Classifier
from capsjax.outputs import require_replaceable
from capsjax.tasks.task import Task

Results = Iterable[tuple[Path, np.ndarray]]


def verdict(model: Classifier, scores: np.ndarray) -> str:
    task = model.description.task
    return "|".join(task.in_words(task.decide(scores), model.class_names))


def write_csv(path: Path, model: Classifier, results: Results) -> int:
    require_replaceable(path, _holds_only_predictions, [Path(model.config.data.source)])
    path.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        # With all text quoted, a spreadsheet that splits at semicolons finds no formula either.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_text, ("path", "class", *model.class_names)))
        for count, (image, scores) in enumerate(results, 1):  # noqa: B007
            rounded = scores.astype(float).round(6).tolist()
            writer.writerow([_as_text(str(image)), _as_text(verdict(model, scores)), *rounded])
        text.detach()
    return count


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


def write_masks(folder: Path, task: Task, paths: Sequence[Path], results: Results) -> int:
    """A PNG for each image, of its size, in subfolders like those of the images."""
    whole = {path: path.absolute() for path in paths}
    base = os.path.commonpath([path.parent for path in whole.values()])
    targets = {path: folder / x.relative_to(base).with_suffix(".png") for path, x in whole.items()}
    shared = collections.Counter(targets.values())
    targets = {x: y if shared[y] == 1 else y.with_name(f"{x.name}.png") for x, y in targets.items()}
    if taken := [target for target in targets.values() if target.exists()]:
        raise InputError(f"{taken[0]} exists, and is never overwritten. Choose another --output.")
    count = 0
    for count, (path, scores) in enumerate(results, 1):  # noqa: B007
        scores = pictures.conform(np.atleast_3d(scores), (*pictures.read_header(path)[:2], 1))
        targets[path].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(task.decide(scores[..., 0]) * np.uint8(255)).save(targets[path])
    return count


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("\t", "\r")) or cell.lstrip()[:1] in {*"=+-@"} else cell
