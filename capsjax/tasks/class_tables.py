"""The tables of a classifier's evaluation."""

from typing import TYPE_CHECKING

import numpy as np

from capsjax.tasks.tables import Cell, Section, Table, cells, heading_of

if TYPE_CHECKING:
    from capsjax.tasks.class_evaluation import ClassEvaluation

_MOST_CLASSES, _WEAKEST_SHOWN, _MISTAKES_SHOWN = 30, 10, 20
_OF_A_CLASS = ("sensitivity", "specificity", "f1", "auc", "average_precision")


def sections(evaluation: "ClassEvaluation") -> list[Section]:
    """Of many classes, a reader gets those with the lowest F1."""
    (overall, classes), sizes = evaluation.estimates, evaluation.counts.actual
    means = {name: f"mean {heading_of(name)}" for name in ("auc", "average_precision", "f1")}
    rows = [
        [Cell.of(means.get(name, heading_of(name))), Cell.of_measure(name, estimate)]
        for name, estimate in overall.items()
        if not (name == "f1" and "macro_f1" in overall)
    ]
    columns = {"class": cells(evaluation.task.class_names), "images": cells(sizes, ",")}
    columns |= {heading_of(x): [Cell.of_measure(x, row[x]) for row in classes] for x in _OF_A_CLASS}
    shown, of_each = None, "Each class is set against all the others."
    if len(classes) > _MOST_CLASSES:
        present = np.flatnonzero(sizes).tolist()
        shown = sorted(present, key=lambda n: classes[n]["f1"].value)[:_WEAKEST_SHOWN]
        of_each += f" These are the weakest of {len(classes):,} classes."
    count = evaluation.group_count
    of_all = f"In brackets are 95% intervals, from {count:,} independent images or groups."
    return [
        Section("measures", "Measures", of_all, Table(("measure", "value"), rows)),
        Section("classes", "Each class", of_each, Table.of(columns, shown)),
    ]


def of_counts(evaluation: "ClassEvaluation") -> list[Table]:
    """With the confusion matrix or, if that would be too wide, the commonest mistakes."""
    task, confusion = evaluation.task, evaluation.confusion
    names = cells(task.class_names)
    if task.classes > _MOST_CLASSES:
        np.fill_diagonal(confusion, 0)
        worst = np.unravel_index(np.argsort(-confusion, None)[:_MISTAKES_SHOWN], confusion.shape)
        pairs = [(i, j) for i, j in zip(*worst, strict=True) if confusion[i, j]]
        rows = [[names[i], names[j], Cell.of(confusion[i, j])] for i, j in pairs]
        return [Table(("true", "mistaken for", "images"), rows)]
    rates = {
        "class": names,
        "precision": cells(evaluation.precision, ".1%"),
        "recall": cells(evaluation.recall, ".1%"),
        "images": cells(evaluation.counts.actual),
    }
    rows = [[name, *cells(row)] for name, row in zip(names, confusion, strict=True)]
    matrix = Table(("true \\ predicted", *(name.text for name in names)), rows)
    return [Table.of(rates), matrix] if task.is_exclusive else [Table.of(rates)]
