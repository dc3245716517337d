"""Score a trained model on a test set."""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np
from tabulate import tabulate

import capsjax
from capsjax.errors import printable

_MOST_CLASSES_IN_A_MATRIX = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for train (default: the data of the run)")
    parser.add_argument("--skip-unreadable", action="store_true")


def run(options: argparse.Namespace) -> None:
    from capsjax.training.progress import describe_measures

    model = capsjax.load(options.run)
    split = model.test_split(options.data, options.skip_unreadable)
    tally, role = model.evaluate(split), split.role.capitalize()
    names = [printable(name) for name in model.class_names[-len(tally.hits) :]]
    shares = [[f"{x:.1%}".replace("nan%", "-") for x in y] for y in (tally.precision, tally.recall)]
    headings = ("class", "precision", "recall", "pixels" if model.task == "masks" else "images")
    _show(headings, zip(names, *shares, tally.actual, strict=True))
    if model.task == "one_label" and len(names) <= _MOST_CLASSES_IN_A_MATRIX:
        rows = [[name, *row] for name, row in zip(names, tally.confusion, strict=True)]
        _show(("true \\ predicted", *names), rows)
    elif model.task == "one_label":
        mistakes = tally.confusion * (1 - np.eye(len(names), dtype=int))
        worst = zip(*np.divmod(np.argsort(-mistakes, None)[:20], len(names)), strict=True)
        rows = [[names[i], names[j], mistakes[i, j]] for i, j in worst if mistakes[i, j]]
        _show(("true", "mistaken for", "images"), rows)
    if model.task == "one_label":
        counts = f"{tally.accuracy:.2%} ({tally.correct:,} of {tally.count:,})"
        print(f"{role} accuracy {counts}, balanced accuracy {tally.merit[1]:.2%}.")
    else:
        measures = describe_measures(tally.measures("test"), "test")
        print(f"{role} {measures}, on {tally.count:,} images.")


def _show(headings: tuple[str, ...], rows: Iterable[Sequence[object]]) -> None:
    aligned = ["left"] + ["right"] * (len(headings) - 1)
    if table := list(rows):
        print(tabulate(table, headings, disable_numparse=True, colalign=aligned), end="\n\n")
