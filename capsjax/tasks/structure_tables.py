"""The tables of a segmenter's evaluation."""

from typing import TYPE_CHECKING

import numpy as np

from capsjax.tasks.estimates import mean_of
from capsjax.tasks.tables import Cell, Section, Table, cells, heading_of

if TYPE_CHECKING:
    from capsjax.tasks.structure_evaluation import StructureEvaluation

_CASES_SHOWN = 5


_HOW_TO_READ = (
    "Dice, IoU and the Hausdorff distance (HD, and HD95 for its 95th percentile) are means over "
    "the cases, with 95% intervals in brackets. A case that lacks the structure is empty. It "
    "counts only if the model marks some there, which is a false alarm, with a Dice of 0. A "
    "structure is missed if none of it is found. If only one mask has it, its distances are "
    "the case's diagonal."
)


def sections(evaluation: "StructureEvaluation") -> list[Section]:
    unit, tallies = evaluation.units[0], evaluation.tallies
    overlaps = {
        "structure": cells(evaluation.names),
        "Dice": [Cell.of_measure("dice", x) for x in evaluation.estimates(evaluation.dice)[:-1]],
        "IoU": [Cell.of_measure("iou", x) for x in evaluation.estimates(evaluation.iou)[:-1]],
        f"HD95, {unit}": cells(mean_of(evaluation.hausdorff95, 0), ".2f"),
        f"HD, {unit}": cells(mean_of(evaluation.hausdorff, 0), ".2f"),
        "precision": cells(evaluation.precision, ".1%"),
        "recall": cells(evaluation.recall, ".1%"),
        "AUC": cells(evaluation.auc, ".4f"),
    }
    presence = {
        "structure": cells(evaluation.names),
        "cases with it": cells(tallies["present"], ","),
        "Dice on those": cells(evaluation.dice_where_present, ".3f"),
        **{heading_of(x): cells(tallies[x], ",") for x in ("missed", "empty", "false_alarms")},
    }
    worst = _cases(evaluation, "worst cases", evaluation.is_present, evaluation.dice)
    alarms = _cases(
        evaluation, "false alarms", evaluation.is_a_false_alarm, -evaluation.counts.predicted
    )
    apart = "The cases that have a structure, and the empty ones, are counted apart."
    return [
        Section("structures", "Each structure", _HOW_TO_READ, Table.of(overlaps)),
        Section("presence", "Found, missed and invented", apart, Table.of(presence)),
        Section("cases", "The worst cases", "These cases have the structure.", worst),
        Section("false_alarms", "False alarms", "These lack it. The largest come first.", alarms),
    ]


def _cases(
    evaluation: "StructureEvaluation", heading: str, chosen: np.ndarray, rank: np.ndarray
) -> Table | None:
    """A row for each chosen case and structure. A reader gets the first few by rank."""
    order = np.argsort(rank[chosen], kind="stable")
    places, unit = tuple(x[order] for x in np.nonzero(chosen)), evaluation.units[0]
    columns = {
        heading: cells(evaluation.roster.paths[places[0]]),
        "structure": cells(np.array(evaluation.names)[places[1]]),
        "Dice": cells(evaluation.dice[places], ".3f"),
        "pixels marked": cells(evaluation.counts.predicted[places], ","),
        f"HD95, {unit}": cells(evaluation.hausdorff95[places], ".2f"),
        f"HD, {unit}": cells(evaluation.hausdorff[places], ".2f"),
    }
    return Table.of(columns, range(min(len(order), _CASES_SHOWN))) if len(order) else None
