"""Score a trained model on a test set."""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np
from tabulate import tabulate

import capsjax
from capsjax.cli import reading
from capsjax.messages import printable
from capsjax.tasks.tally import Tally, describe_copies, describe_measures

_MOST_CLASSES_IN_A_MATRIX = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for train (default: the data of the run)")
    parser.add_argument("--skip-unreadable", action="store_true")
    reading.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    model = capsjax.load(options.run)
    split = model.test_split(options.data, options.skip_unreadable, **reading.said(options))
    tally, role = model.evaluate(split), split.role.capitalize()
    # A task may leave its first classes unmeasured, as masks do their background.
    names = [printable(name) for name in model.class_names[-len(tally.hits) :]]
    _show_classes(tally, names)
    if tally.task.is_exclusive:
        _show_confusion(tally, names)
        merit_name, merit = tally.merit
        print(
            f"{role} accuracy {tally.accuracy:.2%} ({tally.correct:,} of {tally.count:,}), "
            f"{merit_name.replace('_', ' ')} {merit:{tally.task.merit_format}}."
        )
    else:
        measures = describe_measures(tally.task, tally.measures("test"), "test")
        print(f"{role} {measures}, on {tally.count:,} images.")
    if without_copies := describe_copies(tally.task, tally.measures("test")):
        print(without_copies)


def _show_classes(tally: Tally, names: Sequence[str]) -> None:
    def percent(share: float) -> str:
        return "-" if np.isnan(share) else f"{share:.1%}"

    headings = ("class", "precision", "recall", "pixels" if tally.task.is_per_pixel else "images")
    columns = names, map(percent, tally.precision), map(percent, tally.recall), tally.actual
    _show(headings, zip(*columns, strict=True))


def _show_confusion(tally: Tally, names: Sequence[str]) -> None:
    """The matrix or, if that would be too wide, the commonest mistakes."""
    if len(names) <= _MOST_CLASSES_IN_A_MATRIX:
        rows = [[name, *row] for name, row in zip(names, tally.confusion, strict=True)]
        _show(("true \\ predicted", *names), rows)
        return
    mistakes = tally.confusion
    np.fill_diagonal(mistakes, 0)
    worst = zip(*np.unravel_index(np.argsort(-mistakes, None)[:20], mistakes.shape), strict=True)
    rows = [[names[i], names[j], mistakes[i, j]] for i, j in worst if mistakes[i, j]]
    _show(("true", "mistaken for", "images"), rows)


def _show(headings: tuple[str, ...], rows: Iterable[Sequence[object]]) -> None:
    aligned = ["left"] + ["right"] * (len(headings) - 1)
    if table := list(rows):
        print(tabulate(table, headings, disable_numparse=True, colalign=aligned), end="\n\n")
